"""The provider `sim`: every declared op on the npu is the chip's checks, and then the op on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tag, Tensor

from opreg_core import Factory, Kernel, Op, hookimpl, services
from opreg_core.catalogue import Entry
from opreg_core.schema import canonical, explicit
from opreg_sim import _torch
from opreg_sim.device.execution import execute
from opreg_sim.device.plans import Function, Plan
from opreg_sim.device.randomness import drawing
from opreg_sim.device.rehearsal import by_meta
from opreg_sim.limits import LimitCheck
from opreg_sim.report import journal
from opreg_sim.rules import registry, rotary
from opreg_sim.state import settings


class Provider:
    @hookimpl
    def opreg_kernels(self, ops: Sequence[Op]) -> list[Kernel]:
        return [Kernel(op.name, Factory(_Kernel, op.name), provider="sim", device="npu") for op in ops]


def install() -> None:
    services.register_plugin(Provider(), name="sim-device")


class _Kernel:
    """One overload on the npu. It keeps a plan for each setting and placement of the host arguments."""

    def __init__(self, name: str) -> None:
        self._name = canonical(name)
        self._refresh()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._catalogue is not services.catalogue():
            self._refresh()
        if journal.is_open:
            journal.note_op(self._name)
        moved: tuple[str, ...] = ()
        for place, name in self._host_args:
            value = args[place] if place < len(args) else kwargs.get(name)
            if isinstance(value, Tensor) and not value.is_cpu:
                moved += (name,)
        key = settings(), moved
        if (plan := self._plans.get(key)) is None:
            plan = self._plans[key] = self._plan(moved)
        return execute(plan, args, kwargs)

    def _refresh(self) -> None:
        catalogue = services.catalogue()
        self._entry = entry = catalogue.entries[self._name]
        self._names = tuple(slot.name for slot in entry.schema.arguments)
        self._host_args = [pair for pair in enumerate(self._names) if pair[1] in entry.op.host_args]
        self._plans: dict[object, Plan] = {}
        self._catalogue = catalogue

    def _plan(self, moved: tuple[str, ...]) -> Plan:
        entry = registry.on_chip(self._entry, settings().chip)
        op = services.get_op(explicit(entry.name))
        compute = _host_kernel(entry, op)
        if entry.name == rotary.OP and settings().limits:
            compute = partial(rotary.watching_tables, compute)
        if draws := "nondeterministic_seeded" in entry.op.tags or Tag.nondeterministic_seeded in op.tags:
            compute = drawing(op, compute)
        written, host_args = frozenset(entry.written), entry.op.host_args
        plan = Plan(
            entry.name,
            compute,
            self._names,
            written,
            host_args,
            host_results=entry.op.host_results,
            draws=draws,
        )
        rehearse = partial(by_meta, _torch.on_meta_key(op), plan)
        chip, enforced, *_ = settings()
        if enforced and entry.op.limits:
            check = LimitCheck(entry, op, chip, moved)
            compute, rehearse = partial(check.then, compute), partial(check.at_capture, rehearse)
        return replace(plan, compute=compute, rehearse=rehearse)


def _host_kernel(entry: Entry, op: Any) -> Function:
    """What the CPU would run. Only a choice between kernels is worth a second trip through the dispatcher."""
    kernels = [owned.declaration for owned in entry.kernels if owned.declaration.device in (None, "cpu")]
    if len(kernels) == 1 and kernels[0].supports is None and not _torch.has_kernel(op, "CPU"):
        provider = kernels[0].provider
        if sum(owned.declaration.provider == provider for owned in entry.kernels) == 1:
            return services.kernel_function(entry.name, provider)
    return _torch.direct(op)
