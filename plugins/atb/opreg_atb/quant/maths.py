"""Normalising and quantising, in float32."""

from __future__ import annotations

import torch
from torch import Tensor


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x` over the root mean square of its last dimension, as a new float32 tensor."""
    x = x.float()
    return x / x.square().mean(-1, keepdim=True).add_(eps).sqrt_()


def read_descale(descale: Tensor) -> Tensor:
    """A descale as float32. An int64 one is no number: its low half holds the bits of a float32."""
    return descale.int().view(torch.float32) if descale.dtype is torch.int64 else descale


def to_int8_range_(values: Tensor) -> Tensor:
    """Round floats in place, halves to even, and saturate. NaN becomes 0, since casting it is undefined."""
    return values.round_().clamp_(-128, 127).nan_to_num_(0.0)


def quantize(values: Tensor, scale: Tensor, offset: Tensor | None = None) -> Tensor:
    """`values / scale + offset`, rounded and saturated to int8's range but still float32."""
    scaled = values.float() / scale.to(torch.float32)
    return to_int8_range_(scaled if offset is None else scaled.add_(offset))
