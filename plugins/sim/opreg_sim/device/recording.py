"""Records calls for a graph without computing them, and runs them later on the same memory."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_sim import _torch
from opreg_sim.device import pinning, randomness
from opreg_sim.device.execution import Call
from opreg_sim.device.indices import is_on_npu
from opreg_sim.device.memory import host_view
from opreg_sim.device.plans import Plan
from opreg_sim.device.rehearsal import rehearse
from opreg_sim.errors import CaptureError, not_simulated

# These only allocate, so they give the device nothing to do.
_NO_TASKS = (
    *("::empty.memory_format", "::empty_strided", "::empty_like", "::resize_"),
    *("_get_workspace", "_get_max_workspace", "_infer_output"),
)
COPIES = ("aten::copy_", "aten::_to_copy")


@dataclass
class Task:
    """One recorded call, on host views that keep the device's memory alive."""

    plan: Plan
    args: list[Any]
    kwargs: dict[str, Any]
    results: Any

    def run(self) -> None:
        with _torch.no_torch_function(), _torch.below_callers_modes():
            self._deliver(self.plan.compute(*self.args, **self.kwargs), self.results)

    def _deliver(self, fresh: Any, captured: Any) -> None:
        if isinstance(captured, Tensor):
            self._require_same("shape", list(fresh.shape), list(captured.shape))
            if captured.data_ptr() != fresh.data_ptr():
                captured.copy_(fresh)
        elif isinstance(captured, list | tuple):
            for pair in zip(fresh, captured, strict=True):
                self._deliver(*pair)
        elif isinstance(captured, int):
            self._require_same("value", fresh, captured)

    def _require_same(self, what: str, fresh: object, captured: object) -> None:
        if fresh != captured:
            raise CaptureError(
                f"{not_simulated(f'A replay that changes the {what} of a result of {self.plan.name}')}. "
                f"It has the {what} {fresh} in this replay, but the graph was "
                f"captured with {captured}. A graph cannot follow that, so move the call out of it."
            )

    def argument(self, name: str) -> Any:
        return (dict(zip(self.plan.names, self.args, strict=False)) | self.kwargs).get(name)

    def with_arguments(self, changes: Mapping[str, Any]) -> Task:
        """The same call with other values for arguments that it was given."""
        args, kwargs = list(self.args), dict(self.kwargs)
        with _torch.no_torch_function(), _torch.below_callers_modes():
            for name, value in changes.items():
                if name in kwargs:
                    kwargs[name] = _in_place_of(kwargs[name], value)
                else:
                    place = self.plan.names.index(name)
                    args[place] = _in_place_of(args[place], value)
            with randomness.undrawn():
                rehearse(self.plan, *args, **kwargs)
        return replace(self, args=args, kwargs=kwargs)


def is_task(call: Call) -> bool:
    name = call.plan.name
    # Besides copies, only the likes of `zeros_like(x, device="cpu")` leave the device, and they read nothing.
    is_host_factory = call.leaves_device and name.startswith("aten::") and name not in COPIES
    return not (is_host_factory or name.endswith(_NO_TASKS))


def record(call: Call) -> Task:
    """Its results hold zeros until it is run."""
    plan = call.plan
    call.plan = replace(plan, compute=partial(rehearse, plan))
    with randomness.undrawn() if plan.draws else nullcontext():
        results = call.compute()
    for place in plan.host_results:
        # Each replay writes them, so later tasks must read them afresh.
        _torch.tree_map_only(Tensor, pinning.mark, results[place] if isinstance(results, tuple) else results)
    on_device = {id(view) for _, view in call.views}

    def kept(value: Any) -> Any:
        if type(value) is list:
            return list(map(kept, value))
        is_baked = isinstance(value, Tensor) and id(value) not in on_device and not pinning.is_pinned(value)
        return value.clone() if is_baked else value

    return Task(plan, kept(call.args), {name: kept(value) for name, value in call.kwargs.items()}, results)


def _in_place_of(old: Any, new: Any) -> Any:
    """Lengths may come as a list or as a tensor, whichever of them the op takes."""
    if isinstance(old, Tensor) and new is not None:
        if isinstance(new, Tensor) and is_on_npu(new):
            return host_view(new)
        return torch.as_tensor(new, device="cpu").to(old.dtype, copy=True)
    if isinstance(new, Tensor):
        return (host_view(new) if is_on_npu(new) else new).tolist()
    if isinstance(new, list | tuple):
        return [host_view(item) if isinstance(item, Tensor) and is_on_npu(item) else item for item in new]
    return new
