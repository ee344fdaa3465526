"""Runs one call: host views of the arguments go to the CPU's kernel, and its results come back wrapped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from traceback import clear_frames
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from opreg_sim import _torch, state
from opreg_sim.device import indices
from opreg_sim.device.memory import CPU, device_storage, device_view, follow_host, host_view, usages
from opreg_sim.device.plans import Plan
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.rules.aten import Judge, judge_for
from opreg_sim.rules.memory import REQUESTS, refused_by_host
from opreg_sim.rules.verdicts import forbid

# Asking `isinstance(value, Tensor)` of these is slow, since it goes through a metaclass.
_AS_THEY_ARE = frozenset({type(None), bool, int, float, str, torch.dtype, torch.layout, torch.memory_format})
_NPUS = frozenset(indices.DEVICES)


class Observer:
    """What graphs need: `intercept` runs each call in its stead while they capture or wait."""

    intercept: Callable[[Call], Any] | None = None


observer = Observer()


def execute(plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with _torch.no_torch_function(), _torch.below_callers_modes():
        call = Call(plan, args, kwargs)
        judge = None if plan.op is None else judge_for(plan.name, state.current)
        if judge is not None and judge.suspects(call.views, args, kwargs):
            judge.examine(call)
        try:
            return call.lift(_run(call, judge))
        except torch.OutOfMemoryError as error:
            # Whoever handles it must not find the call's results still holding memory.
            call.views.clear()
            clear_frames(error.__traceback__)
            raise


def _run(call: Call, judge: Judge | None) -> Any:
    result = call.compute() if observer.intercept is None else observer.intercept(call)
    if judge is not None and type(result) is Tensor and result.dtype.is_complex:
        judge.examine_complex_result(call, result)
    return result


class Call:
    """One call's arguments as the host sees them. It holds no cycle, so tensors are freed promptly."""

    __slots__ = ("args", "device", "kwargs", "leaves_device", "plan", "source", "stray", "views", "written")

    def __init__(self, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.plan = plan
        self.leaves_device = False
        # Where the results are asked for, where the tensors are, and an argument that is elsewhere.
        self.device: torch.device | None = None
        self.source: torch.device | None = None
        self.stray: tuple[str, torch.device] | None = None
        # Pairs of a caller's tensor and its host view.
        self.views: list[tuple[Tensor, Tensor]] = []
        self.written: list[tuple[Tensor, Tensor]] = []
        self.args = list(args)
        for place, value in enumerate(args):
            if type(value) not in _AS_THEY_ARE:
                self.args[place] = self._lower(plan.names[place], value)
        self.kwargs = dict(kwargs)
        for name, value in kwargs.items():
            if type(value) not in _AS_THEY_ARE:
                self.kwargs[name] = self._lower(name, value)
        if self.stray is not None:
            name, elsewhere = self.stray
            forbid(
                plan.name,
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{self.source or self.target} and {elsewhere}! (argument {name!r} of {plan.name} is on {elsewhere})",
            )
        if plan.draws:
            self.plan = replace(plan, compute=partial(indices.run_on, self.target.index, plan.compute))

    @property
    def target(self) -> torch.device:
        """The device of the results."""
        return self.device or self.source or indices.DEVICES[indices.current()]

    def compute(self) -> Any:
        """The results, still on the host."""
        if (request := REQUESTS.get(self.plan.name)) and not self.leaves_device:
            usages[self.target.index].require(request(self.args, self.kwargs), ahead=True)
        try:
            return self.plan.compute(*self.args, **self.kwargs)
        except RuntimeError as error:
            if size := refused_by_host(error):
                # The host gives an output its new shape before it looks for the memory.
                for tensor, view in self.written:
                    view.as_strided_(tensor.size(), tensor.stride(), tensor.storage_offset())
                if not self.leaves_device:
                    usages[self.target.index].require(size)
            raise
        finally:
            # Even a kernel that fails may have resized its output.
            if self.written:
                _follow_all(iter(self.written))

    def lift(self, result: Any) -> Any:
        if on_host := self.plan.host_results:
            if not isinstance(result, tuple):
                return result
            return tuple(one if place in on_host else self._lift(one) for place, one in enumerate(result))
        return result if self.leaves_device or result is None else self._lift(result)

    def _lower(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            if (device := value.device) not in _NPUS:
                return self._foreign(name, value)
            if self.source is None:
                self.source = device
            elif device != self.source and self.plan.name != "aten::copy_":
                self.stray = self.stray or (name, device)
            # Kernels may compare their arguments by identity.
            for known, view in self.views:  # noqa: B007
                if known is value:
                    break
            else:
                view = host_view(value)
                self.views.append((value, view))
            if name in self.plan.written:
                self.written.append((value, view))
            return view
        if type(value) is list and value and type(value[0]) is not int:
            return [self._lower(name, item) for item in value]
        if type(value) is torch.device:
            if value.type == "npu":
                self.device = indices.resolve(value)
                return CPU
            self.leaves_device = True
        return value

    def _foreign(self, name: str, tensor: Tensor) -> Tensor:
        plan = self.plan
        # A scalar travels by value, and an empty placeholder is never read.
        is_harmless = (tensor.dim() == 0 or tensor.size() == (0,)) and name not in plan.written
        if not (tensor.is_cpu and (is_harmless or name in plan.may_be_on_host)):
            self.stray = self.stray or (name, tensor.device)
        if name in plan.written:
            self.views.append((tensor, tensor))
            self.leaves_device = plan.name == "aten::copy_"
        return tensor

    def _lift(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            for tensor, view in self.views:
                if view is result:
                    return tensor
            if result.layout is not torch.strided or result.is_quantized or result.is_nested:
                raise NotSimulatedError(
                    f"{not_simulated(f'The sparse, nested or quantized result of {self.plan.name}')}."
                )
            lifted = device_view(result, self._storage_over(result.untyped_storage()))
            self.views.append((lifted, result))
            return lifted
        if isinstance(result, tuple | list):
            lifted_items = [self._lift(item) for item in result]
            return lifted_items if isinstance(result, list) else tuple(lifted_items)
        return result

    def _storage_over(self, host: UntypedStorage) -> UntypedStorage:
        for tensor, view in self.views:
            if view.untyped_storage() is host and tensor is not view:
                return tensor.untyped_storage()
        return device_storage(host, self.target)


def _follow_all(written: Iterator[tuple[Tensor, Tensor]]) -> None:
    try:
        for tensor, view in written:
            _follow(tensor, view)
    except torch.OutOfMemoryError:
        # The host has moved the other outputs too.
        _follow_all(written)
        raise


def _follow(tensor: Tensor, view: Tensor) -> None:
    storage = tensor.untyped_storage()
    follow_host(storage)
    if tensor.size() != view.shape or tensor.stride() != view.stride():
        _torch.lay_over(tensor, storage, view)
