"""`torch_npu._C`: the few names of the vendor's extension that other libraries reach for."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_sim._torch import storage_use_count as _storage_Use_Count
from opreg_sim.standins.graphs import TaskGroup as _NPUTaskGroupHandle
from opreg_sim.standins.options import get_option as _npu_getOption
from opreg_sim.standins.options import set_option as _npu_setOption
from opreg_sim.standins.streams import set_stream

__all__ = [
    "_NPUTaskGroupHandle",
    "_npu_getOption",
    "_npu_setOption",
    "_npu_setStream",
    "_storage_Use_Count",
    "_weak_ref_tensor",
]


def _weak_ref_tensor(tensor: Tensor) -> Tensor:
    """An alias. The vendor's does not keep the memory alive, but here no graph's pool would."""
    return tensor.detach()


def _npu_setStream(stream_id: int, device_index: int, device_type: int) -> None:
    set_stream(torch.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type))
