"""Pinned memory and `torch.Generator("npu")`, which torch asks of the device's C++ hooks."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.library import Library

from opreg_sim import _torch, native_hooks

_PINNED = "opreg_pinned"


def register(aten: Library) -> None:
    native_hooks.complete()
    # These two also work where the hooks cannot be completed.
    aten.impl("_pin_memory", _pin, "CPU")
    aten.impl("is_pinned", is_pinned, "CPU")


@_torch.hide_from_dynamo
def is_pinned(tensor: Tensor, device: torch.device | None = None) -> bool:
    storage = tensor.untyped_storage()
    return _PINNED in vars(storage) or native_hooks.allocated_as_pinned(storage)


@_torch.hide_from_dynamo
def _pin(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    return mark(tensor.clone())


def mark(tensor: Tensor) -> Tensor:
    """Count a host tensor's memory as pinned."""
    vars(tensor.untyped_storage())[_PINNED] = True
    return tensor
