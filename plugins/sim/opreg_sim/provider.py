"""The provider `sim`: every declared op on the npu is the chip's checks, and then the op on the host."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from opreg_core import Factory, Kernel, Limit, Op, hookimpl, services
from opreg_core.catalogue import Entry
from opreg_core.errors import PluginError, chain_text
from opreg_core.schema import namespace_of
from opreg_sim import _torch
from opreg_sim.activation import settings
from opreg_sim.device.execution import execute
from opreg_sim.device.memory import host_view
from opreg_sim.device.plans import Plan
from opreg_sim.errors import LimitError, LimitWarning

_ATB_MAX_DIMS = 8


class Provider:
    @hookimpl
    def opreg_kernels(self, ops: Sequence[Op]) -> list[Kernel]:
        return [Kernel(op.name, Factory(_kernel, op.name), provider="sim", device="npu") for op in ops]


def install() -> None:
    services.register_plugin(Provider(), name="sim-device")


def _kernel(name: str) -> Callable[..., Any]:
    entry = services.catalogue().entries[name.removesuffix(".default")]
    names = tuple(slot.name for slot in entry.schema.arguments)
    plan = Plan(entry.name, _Checked(entry), names, entry.written, entry.op.host_args)
    return lambda *args, **kwargs: execute(plan, args, kwargs)


class _Checked:
    """An op on host tensors, behind the simulated chip's limits."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._op = services.get_op(entry.name if "." in entry.name else f"{entry.name}.default")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        chip, enforced = settings()
        if enforced:
            self._check_ranks(args, kwargs)
            self._check_limits(chip, args, kwargs)
        return self._op(*args, **kwargs)

    def _check_ranks(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """ATB converts its tensors before any op looks at them, so this comes first, in the vendor's words."""
        if namespace_of(self._entry.name) != "atb":
            return
        for name, value in self._entry.schema.by_name(args, kwargs).items():
            if isinstance(value, Tensor) and value.dim() > _ATB_MAX_DIMS:
                raise LimitError(
                    f"ATB tensor supports at most {_ATB_MAX_DIMS} dimensions, but got {value.dim()} "
                    f"(argument {name!r} of {self._entry.label})."
                )

    def _check_limits(self, chip: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        label = self._entry.label
        try:
            broken = services.refusals(self._entry.name, chip, args, kwargs)
        except Exception as error:
            crash = error
        else:
            facts = [limit for limit in broken if not limit.inferred]
            if facts:
                if all(limit.holds for limit in facts):
                    self._rehearse(args, kwargs)
                raise LimitError(
                    f"{chip} would refuse this call of {label}. Its limit: {_listed(facts)}. "
                    "To run it anyway, pass --no-limits to `opreg simulate`, or limits=False to opreg_sim.enable()."
                )
            if broken:
                message = f"{chip} would probably refuse this call of {label}. Its inferred limit: {_listed(broken)}."
                warnings.warn(message, LimitWarning, stacklevel=1)
            return
        self._rehearse(args, kwargs)
        raise PluginError(f"A limit of {label} failed on a valid call: {chain_text(crash)}") from crash

    def _rehearse(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Limits speak of well-formed calls, so let the op reject a malformed one, writing to copies only."""
        arguments = self._entry.schema.by_name(args, kwargs)
        for name in arguments.keys() & self._entry.written:
            arguments[name] = _torch.tree_map_only(Tensor, _scratch_copy, arguments[name])
        self._op(**arguments)


def _scratch_copy(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage()
    copy = storage.clone()
    vars(copy).update(vars(storage))
    return host_view(tensor, copy)


def _listed(limits: Sequence[Limit]) -> str:
    return "; ".join(limit.text.rstrip(".") for limit in limits)
