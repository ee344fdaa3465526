"""`torch_npu.testing.common_distributed`: for tests that need several devices."""

from __future__ import annotations

import unittest
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch.distributed as dist

from opreg_sim.standins.runtime import device_count, set_device
from opreg_sim.standins.seeding import manual_seed

__all__ = ["init_pg", "skipIfUnsupportMultiNPU", "with_comms"]


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[..., Any]:
    reason = f"This test needs {npu_number_needed} devices. Use opreg simulate --devices {npu_number_needed}."
    return unittest.skipIf(device_count() < npu_number_needed, reason)


def init_pg(backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://") -> None:
    if backend == "hccl":
        if device_count() < world_size:
            raise RuntimeError(f"{world_size} ranks need as many devices, and there are {device_count()}.")
        set_device(rank)
    dist.init_process_group(backend, f"file://{file_name}", world_size=world_size, rank=rank)


def with_comms(func: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(func)
    def in_a_group(self: Any, *args: Any, **kwargs: Any) -> None:
        backend = "hccl" if device_count() >= self.world_size else "gloo"
        init_pg(backend, self.world_size, self.rank, self.file_name)
        manual_seed(0)
        func(self, *args, **kwargs)
        self.destroy_pg()

    return in_a_group
