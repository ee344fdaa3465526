"""Scales that Ascend's kernels take packed in 64-bit integers."""

from __future__ import annotations

import torch
from torch import Tensor


def unpacked_scale(scale: Tensor) -> Tensor:
    """The float32 values whose bits are the low halves of 64-bit integers."""
    return scale.view(torch.int64).to(torch.int32).view(torch.float32)


def read_descale(descale: Tensor) -> Tensor:
    """A descale's value: an int64 one is unpacked, and any other is returned as it is."""
    return unpacked_scale(descale) if descale.dtype is torch.int64 else descale
