"""The checks that need no sample."""

from __future__ import annotations

from collections.abc import Iterator

from opreg_core.binding.lookup import load_target
from opreg_core.catalogue import Entry
from opreg_core.errors import PluginError
from opreg_core.targets import Target, is_target
from opreg_core.verification.trial import Subject
from opreg_core.verification.verdicts import Fault, Suspicion


def check_schema(subject: Subject) -> None:
    entry = subject.entry
    if not entry.schema.results and not entry.written:
        raise Fault(
            "it returns nothing and declares no write, so torch.compile drops the call. Mark the argument "
            "that it changes as Tensor(a!), or name it in Op(writes=...)"
        )
    for slot, returned in zip(entry.schema.results, entry.returned, strict=True):
        if slot.alias and not returned:
            raise Suspicion(
                f"a result is declared as {slot.type}, but is no written argument. torch.compile cannot "
                "handle a custom op that returns a view: return a new tensor"
            )
    for slot in entry.schema.arguments:
        if slot.type.startswith("Tensor") and slot.name == "out" and slot.name not in entry.written:
            raise Suspicion("the argument out is not declared as written. If it is, mark it as Tensor(a!)")


def check_targets(subject: Subject) -> None:
    entry = subject.entry
    if not entry.kernels and subject.vendor is None:
        raise Fault("no plugin declares a kernel for it")
    if entry.unavailable:
        return
    needed: list[str] = []
    elsewhere: list[str] = []
    for role, target, device in _targets(entry):
        try:
            load_target(target, f"the {role}")
        except PluginError as error:
            (needed if device in (None, subject.device.type) else elsewhere).append(str(error))
    if needed:
        raise Fault(" ".join(needed))
    # A kernel for another device may well need a package that only such a machine has.
    if elsewhere:
        raise Suspicion(" ".join(elsewhere))


def _targets(entry: Entry) -> Iterator[tuple[str, Target, str | None]]:
    for kernel in (owned.declaration for owned in entry.kernels):
        name = f"{kernel.provider} kernel" + (f" for {kernel.device}" if kernel.device else "")
        yield name, kernel.target, kernel.device
        if kernel.supports is not None:
            yield f"supports function of the {name}", kernel.supports, kernel.device
    if entry.meta is not None:
        yield "meta function", entry.meta.declaration.target, None
    if entry.op.backward is not None:
        yield "backward", entry.op.backward, None
    if is_target(entry.op.limits):
        yield "limits function", entry.op.limits, None  # type: ignore[misc]
