"""The private parts of torch.distributed that the backend uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.distributed import ProcessGroup, distributed_c10d

_c10d: Any = torch._C._distributed_c10d

Gloo: Any = _c10d.ProcessGroupGloo
Options: Any = _c10d.Backend.Options
Work: Any = _c10d.Work
SUM: Any = torch.classes.c10d.ReduceOp()


def device_collectives() -> list[Any]:
    """The `c10d::` ops that pass the device's tensors to a backend."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    return [getattr(torch.ops.c10d, name[6:]).default for name in names if name.startswith("c10d::")]


def returns_tensors(op: Any) -> bool:
    """Whether its first argument comes back before the Work."""
    return len(op._schema.returns) == 2


def npu_backend(group: Any) -> Any:
    """Of a group as Python or the dispatcher holds it, and without the wrapper that debugging adds."""
    unboxed: Any = group if isinstance(group, ProcessGroup) else _c10d.ProcessGroup.unbox(group)
    backend = unboxed._get_backend(torch.device("npu"))
    return getattr(backend, "wrapped_pg", backend)


def host_group_over(gloo: Any, store: Any) -> Any:
    group = _c10d.ProcessGroup(store, gloo.rank(), gloo.size())
    group._set_default_backend(ProcessGroup.BackendType.GLOO)
    group._register_backend(torch.device("cpu"), ProcessGroup.BackendType.GLOO, gloo)
    return group


def finished_work() -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result([])
    return _c10d._create_work_from_future(future).boxed()


def make_default_where(is_ours: Callable[[Any], bool]) -> None:
    """Unless "hccl" alone was asked for, torch records a default backend that the group may not have."""
    create = distributed_c10d._new_process_group_helper

    @wraps(create)
    def create_and_mend(*args: Any, **kwargs: Any) -> Any:
        group, store = create(*args, **kwargs)
        on_npu = isinstance(group, ProcessGroup) and torch.device("npu") in group._device_types
        if on_npu and is_ours(npu_backend(group)):
            group._set_default_backend(ProcessGroup.BackendType.CUSTOM)
        return group, store

    distributed_c10d._new_process_group_helper = create_and_mend
