"""Refuses the calls that the simulated chip would refuse."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from opreg_core import Limit, services
from opreg_core.catalogue import Entry
from opreg_core.errors import PluginError, chain_text
from opreg_core.schema import namespace_of
from opreg_sim import _torch
from opreg_sim.activation import settings
from opreg_sim.device.memory import NPU, anchor_on, restrided
from opreg_sim.errors import LimitError, LimitWarning

_ATB_MAX_DIMS = 8
_LIBRARY = re.compile(r"opreg_|torch(\.|$)")
_CURE = "To run it anyway, pass --no-limits to `opreg simulate`, or limits=False to opreg_sim.enable()."


class _Moved(Tensor):
    """A host view that tells a limit where the caller's tensor is."""

    is_cpu = False
    is_npu = True
    device = NPU


class CheckedOp:
    """An op on host tensors, behind the chip's limits. `moved` are the host arguments that are on the npu."""

    def __init__(self, entry: Entry, moved: Sequence[str]) -> None:
        self._entry = entry
        self._moved = moved
        self._op = _torch.direct(
            services.get_op(entry.name if "." in entry.name else f"{entry.name}.default")
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        chip, enforced = settings()
        if enforced and self._entry.op.limits:
            self._check_limits(chip, self._entry.schema.by_name(args, kwargs))
        return self._op(*args, **kwargs)

    def _check_limits(self, chip: str, arguments: dict[str, Any]) -> None:
        label = self._entry.label
        broken = self._broken(chip, arguments)
        if facts := [limit for limit in broken if not limit.inferred]:
            # A limit without a test rules out the op as a whole, whatever the arguments.
            if all(limit.holds for limit in facts):
                self._rehearse(arguments)
            raise LimitError(
                f"{chip} would refuse this call of {label}. Unmet limit: {_listed(facts)}. {_CURE}"
            )
        if broken:
            message = (
                f"{chip} would probably refuse this call of {label}. Unmet inferred limit: {_listed(broken)}."
            )
            warnings.warn(message, LimitWarning, stacklevel=_callers_level())

    def _broken(self, chip: str, arguments: dict[str, Any]) -> list[Limit]:
        shown = arguments | {name: arguments[name].as_subclass(_Moved) for name in self._moved}
        try:
            return services.refusals(self._entry.name, chip, (), shown)
        except Exception as error:
            crash = error
        self._rehearse(arguments)
        raise PluginError(
            f"A limit of {self._entry.label} failed on a valid call: {chain_text(crash)}"
        ) from crash

    def _rehearse(self, arguments: dict[str, Any]) -> None:
        """Limits speak of well-formed calls, so let the op reject a malformed one, writing to copies only."""
        if namespace_of(self._entry.name) == "atb":
            self._refuse_atb_ranks(arguments)
        written = {name: arguments[name] for name in self._entry.written if name in arguments}
        self._op(**arguments | _torch.tree_map_only(Tensor, _scratch_copy, written))

    def _refuse_atb_ranks(self, arguments: dict[str, Any]) -> None:
        """ATB converts its tensors before the op sees them, so this outranks even the op's own errors."""
        for name, value in arguments.items():
            if isinstance(value, Tensor) and value.dim() > _ATB_MAX_DIMS:
                raise LimitError(
                    f"ATB tensor supports at most {_ATB_MAX_DIMS} dimensions, but got {value.dim()} "
                    f"(argument {name!r} of {self._entry.label}). {_CURE}"
                )


def _scratch_copy(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage()
    copy = storage.clone()
    vars(copy).update(vars(storage))
    return restrided(anchor_on(copy, tensor.dtype), like=tensor)


def _callers_level() -> int:
    """The stack level of the program's own line, so that each such line is warned about once."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and _LIBRARY.match(frame.f_globals.get("__name__", "opreg_")):
        level, frame = level + 1, frame.f_back
    return level


def _listed(limits: Sequence[Limit]) -> str:
    return "; ".join(limit.text.rstrip(".") for limit in limits)
