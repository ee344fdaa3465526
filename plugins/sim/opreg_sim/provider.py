"""The provider `sim`: every declared op on the npu is the chip's checks, and then the op on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.autograd.graph import increment_version

from opreg_core import Factory, Kernel, Op, hookimpl, services
from opreg_core.schema import canonical
from opreg_sim.device.execution import execute
from opreg_sim.device.plans import Plan
from opreg_sim.limits import CheckedOp


class Provider:
    @hookimpl
    def opreg_kernels(self, ops: Sequence[Op]) -> list[Kernel]:
        return [Kernel(op.name, Factory(_Kernel, op.name), provider="sim", device="npu") for op in ops]


def install() -> None:
    services.register_plugin(Provider(), name="sim-device")


class _Kernel:
    def __init__(self, name: str) -> None:
        self._entry = services.catalogue().entries[canonical(name)]
        self._written = self._entry.written
        self._plans: dict[tuple[str, ...], Plan] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._entry
        arguments = entry.schema.by_name(args, kwargs)
        moved = tuple(name for name in entry.op.host_args if getattr(arguments.get(name), "is_npu", False))
        result = execute(self._plans.get(moved) or self._plan(moved), args, kwargs)
        # The writes went to host views, of which autograd knows nothing.
        for name in self._written:
            if (written := arguments.get(name)) is not None:
                increment_version(
                    [item for item in written if item is not None] if type(written) is list else written
                )
        return result

    def _plan(self, moved: tuple[str, ...]) -> Plan:
        entry = self._entry
        names = tuple(slot.name for slot in entry.schema.arguments)
        plan = Plan(entry.name, CheckedOp(entry, moved), names, self._written, entry.op.host_args)
        return self._plans.setdefault(moved, plan)
