"""Which checks there are, and which of them a run makes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from opreg_core.errors import OpregError, did_you_mean

DEFAULT_CHECKS = {
    "schema": "The schema has nothing that torch.compile is known to mistreat.",
    "targets": "Each of the op's functions can be imported, and repeats the schema's defaults.",
    "run": "Each provider runs the sample.",
    "writes": "Each provider changes and returns only the arguments that the op declares.",
    "meta": "The meta function gives each provider's shapes, dtypes, devices and strides.",
    "repeat": "Results do not change from call to call, whatever fresh memory holds.",
    "providers": "Each provider agrees with the portable kernel on the CPU.",
    "strided": "Each provider refuses strided arguments, or gives the same values and the meta's strides.",
    "sizes": "Each provider agrees with the portable kernel and the meta on sizes that the samples lack.",
    "backward": "The gradients agree with autograd through the portable kernel, and with finite differences.",
    "opcheck": "torch.library.opcheck passes.",
    "compile": "torch.compile gives the results and the writes of an eager call.",
}
OPTIONAL_CHECKS = {
    "dynamic": "As compile, with dynamic shapes.",
    "export": "As compile, for a torch.export program, before and after decomposition.",
}
CHECKS = DEFAULT_CHECKS | OPTIONAL_CHECKS
DEFAULT_BACKENDS = ("aot_eager",)

# Tracing is nearly all of a run's time, so a run of more overloads than this traces one forward call of each.
FEW_OVERLOADS = 20

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Plan:
    device: str
    checks: tuple[str, ...]
    backends: tuple[str, ...]
    thorough: bool


def make_plan(
    device: object = "cpu", checks: Names = None, backends: Names = None, thorough: bool = False
) -> Plan:
    """Among the checks, "default" and "all" stand for those sets."""
    sets = {"default": DEFAULT_CHECKS, "all": CHECKS}
    wanted: set[str] = set()
    for name in _listed(checks) or ["default"]:
        if name not in CHECKS and name not in sets:
            hint = did_you_mean(name, [*CHECKS, *sets]) or f" There are: {', '.join([*CHECKS, *sets])}."
            raise OpregError(f"No check is named {name!r}.{hint}")
        wanted.update(sets.get(name, [name]))
    ordered = tuple(name for name in CHECKS if name in wanted)
    return Plan(str(device), ordered, tuple(_listed(backends)) or DEFAULT_BACKENDS, thorough)


def _listed(names: Names) -> list[str]:
    texts = [names] if isinstance(names, str) else names or ()
    return list(dict.fromkeys(name for text in texts for name in text.replace(",", " ").split()))
