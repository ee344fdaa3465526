"""Finds the process group that a communicating op names by a string."""

from __future__ import annotations

from typing import Any

import torch

from opreg_core import ArgumentError


def group_named(name: str, device: torch.device, argument: str = "group") -> torch.distributed.ProcessGroup:
    """The group of that name, in a form that takes tensors on `device`.

    `name` is what `get_hccl_comm_name` gave, or else the group's own `group_name`. Ask the result for its
    `rank()` and `size()`: it may be a twin that torch's tables do not list.
    """
    world: Any = torch.distributed.distributed_c10d._world
    for group in world.pg_names:
        kinds = {one.type: one for one in group._device_types}
        hccl: Any = group._get_backend(kinds["npu"]) if "npu" in kinds else None
        hccl = getattr(hccl, "wrapped_pg", hccl)
        if name == group.group_name or (
            hasattr(hccl, "get_hccl_comm_name")
            and name == hccl.get_hccl_comm_name(torch.distributed.get_rank(), init_comm=False)
        ):
            # A kernel on a simulated npu sees host tensors, which only the group's twin takes.
            found: torch.distributed.ProcessGroup = (
                getattr(hccl, "host_group", group) if device.type == "cpu" else group
            )
            return found
    raise ArgumentError(
        argument, "name a live process group of this rank, as get_hccl_comm_name does", repr(name)
    )
