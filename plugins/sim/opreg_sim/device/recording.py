"""Records calls for a graph, and runs them again on the same memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from opreg_sim import _torch
from opreg_sim.device.execution import Call
from opreg_sim.device.pinning import is_pinned
from opreg_sim.device.plans import Plan
from opreg_sim.device.randomness import generators
from opreg_sim.errors import CaptureError

# These only allocate, so they give the device nothing to do.
_NO_TASKS = ("::empty.memory_format", "::empty_strided", "::empty_like", "::resize_", "_get_workspace")


@dataclass
class Task:
    """One recorded call, on host views that keep the device's memory alive."""

    plan: Plan
    args: list[Any]
    kwargs: dict[str, Any]
    results: Any

    def run(self) -> None:
        with _torch.no_torch_function(), _torch.below_callers_modes():
            fresh = self.plan.compute(*self.args, **self.kwargs)
            for target, source in zip(*map(_torch.tree_leaves, (self.results, fresh)), strict=True):
                if isinstance(target, Tensor) and target.data_ptr() != source.data_ptr():
                    target.copy_(source)

    def replace_lengths(self, name: str, lengths: Any) -> None:
        """Bake other values into a positional argument that is a host tensor or a list of integers."""
        place = self.plan.names.index(name)
        values, old = torch.as_tensor(lengths).cpu(), self.args[place]
        self.args[place] = values.to(old.dtype, copy=True) if isinstance(old, Tensor) else values.tolist()


class Recorder:
    """Runs each call, for its checks and its results' shapes, and can take back all that they wrote."""

    def __init__(self) -> None:
        self.steps: list[Any] = []
        self._before: dict[int, tuple[UntypedStorage, UntypedStorage]] = {}
        self._offsets = [generator.get_offset() for generator in generators]

    def record(self, call: Call) -> Any:
        if call.plan.name.endswith(_NO_TASKS):
            return call.compute()
        if _waits_for_values(call):
            raise CaptureError(
                f"{call.plan.name} makes the host wait for the device's values, which a graph that is being "
                "captured does not allow. Move .item(), .cpu(), printing and data-dependent shapes out of it."
            )
        for _, view in call.written:
            storage = view.untyped_storage()
            if id(storage) not in self._before:
                self._before[id(storage)] = storage, storage.clone()
        results = call.compute()
        on_device = {id(view) for _, view in call.views}
        args, kwargs = _torch.tree_map_only(
            Tensor,
            lambda tensor: tensor if id(tensor) in on_device else _baked(tensor),
            (call.args, call.kwargs),
        )
        self.steps.append(Task(call.plan, args, kwargs, results))
        return results

    def undo_writes(self) -> None:
        with _torch.no_torch_function(), _torch.below_callers_modes():
            for storage, before in self._before.values():
                # An op may have grown the storage.
                if 0 < before.nbytes() <= storage.nbytes():
                    storage[: before.nbytes()].copy_(before)
        self._before.clear()
        # Each replay draws afresh.
        for generator, offset in zip(generators, self._offsets, strict=True):
            generator.set_offset(min(offset, generator.get_offset()))


def _baked(tensor: Tensor) -> Tensor:
    """A graph keeps the values of host tensors. Only pinned memory is read again at each replay."""
    return tensor if is_pinned(tensor) else tensor.clone()


def _waits_for_values(call: Call) -> bool:
    plan = call.plan
    if plan.name == "aten::index.Tensor":
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in call.args[1])
    return call.leaves_device or (plan.needs_values and call.kwargs.get("output_size") is None)
