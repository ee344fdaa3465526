"""The private parts of torch.distributed that the backend uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.distributed import ProcessGroup, device_mesh, distributed_c10d

_c10d: Any = torch._C._distributed_c10d

Gloo: Any = _c10d.ProcessGroupGloo
Options: Any = _c10d.Backend.Options
Work: Any = _c10d.Work
host_future: Callable[[Any], Any] = Work.get_future
SUM: Any = torch.classes.c10d.ReduceOp()


def device_collectives() -> list[Any]:
    """The `c10d::` ops that pass the device's tensors to a backend."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    return [getattr(torch.ops.c10d, name[6:]).default for name in names if name.startswith("c10d::")]


def returns_tensors(op: Any) -> bool:
    """Whether its first argument comes back before the Work."""
    return len(op._schema.returns) == 2


def unboxed(group: Any) -> Any:
    """A group as Python holds it, not as the dispatcher does."""
    return group if isinstance(group, ProcessGroup) else _c10d.ProcessGroup.unbox(group)


def has_npu_backend(group: Any) -> bool:
    return isinstance(group, ProcessGroup) and torch.device("npu") in group._device_types


def npu_backend(group: Any) -> Any:
    """Without the wrapper that debugging adds."""
    backend = unboxed(group)._get_backend(torch.device("npu"))
    return getattr(backend, "wrapped_pg", backend)


def host_group_over(gloo: Any, store: Any) -> Any:
    group = _c10d.ProcessGroup(store, gloo.rank(), gloo.size())
    group._set_default_backend(ProcessGroup.BackendType.GLOO)
    group._register_backend(torch.device("cpu"), ProcessGroup.BackendType.GLOO, gloo)
    return group


def finished_work(results: list[torch.Tensor]) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(results)
    return _c10d._create_work_from_future(future).boxed()


def make_default_where(is_ours: Callable[[Any], bool]) -> None:
    """Unless "hccl" alone was asked for, torch records a default backend that the group may not have."""
    create = distributed_c10d._new_process_group_helper

    @wraps(create)
    def create_and_mend(*args: Any, **kwargs: Any) -> Any:
        # A gloo group inherits the default group's `device_id`, and has no backend for an npu.
        if getattr(kwargs.get("device_id"), "type", None) == "npu" and args[3] == "gloo":
            kwargs["device_id"] = None
        group, store = create(*args, **kwargs)
        if is_ours(group):
            group._set_default_backend(ProcessGroup.BackendType.CUSTOM)
        return group, store

    distributed_c10d._new_process_group_helper = create_and_mend


def build_meshes_unsplit_where(is_ours: Callable[[Any], bool]) -> None:
    """Given `device_id=`, a mesh splits the default group in C++, which would give plain gloo backends."""

    def split_or_create(parent_pg: Any, split_ranks: list[list[int]], **options: Any) -> Any:
        if is_ours(parent_pg):
            return distributed_c10d.new_subgroups_by_enumeration(split_ranks, **options)[0]
        return distributed_c10d.split_group(parent_pg, split_ranks, **options)

    vars(device_mesh)["split_group"] = split_or_create


def serve_coalescing_where(is_ours: Callable[[Any], bool], **methods: Callable[[Any], Any]) -> None:
    """Replace the `start` and the `end` of `_coalescing_manager`, for the npu."""

    def choosing(ours: Callable[[Any], Any], theirs: Any) -> Callable[..., Any]:
        return lambda group, device: (
            ours(group) if device.type == "npu" and is_ours(group) else theirs(group, device)
        )

    for edge, method in methods.items():
        name = f"_{edge}_coalescing"
        setattr(ProcessGroup, name, choosing(method, getattr(ProcessGroup, name)))
