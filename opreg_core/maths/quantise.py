"""Quantising to int8 and int4, and scaling their products back, in float32."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core.maths.matmul import int8_matmul


def to_int8_range_(values: Tensor) -> Tensor:
    """Round floats in place, halves to even, and saturate. NaN becomes 0, since casting it is undefined."""
    return values.round_().clamp_(-128, 127).nan_to_num_(0.0)


def quantize(values: Tensor, scale: Tensor, offset: Tensor | None = None) -> Tensor:
    """`values / scale + offset`, rounded and saturated to int8's range but still float32."""
    scaled = values.float() / scale.to(torch.float32)
    return to_int8_range_(scaled if offset is None else scaled.add_(offset))


def quantize_rows(values: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise each row with its peak at 127: the float32 integers, and the scales `[..., 1]`."""
    scales = values.abs().amax(-1, keepdim=True).float() / 127
    return quantize(values, scales), scales


def unpack_int4(packed: Tensor) -> Tensor:
    """Each int8's two signed nibbles, the low one first."""
    return torch.stack((packed << 4, packed), dim=-1).flatten(-2) >> 4


def pack_nibbles(values: Tensor) -> Tensor:
    """The low four bits of integers `[..., 2C]` as uint8 `[..., C]`, the earlier one in the low nibble."""
    codes = values.to(torch.uint8)
    return ((codes[..., 0::2] & 0xF) | (codes[..., 1::2] << 4)).contiguous()


def pack_int4_words(values: Tensor) -> Tensor:
    """The low four bits of integers `[..., 8C]` as int32 `[..., C]`, the first in the lowest nibble."""
    words = torch.empty((*values.shape[:-1], values.shape[-1] // 8), dtype=torch.int32, device=values.device)
    as_bytes(words).copy_(pack_nibbles(values))
    return words


def unpack_int4_words(words: Tensor) -> Tensor:
    """The signed nibbles of a tensor of any dtype, lowest first, as int8: int32 `[..., C]` gives `[..., 8C]`."""
    return unpack_int4(as_bytes(words).view(torch.int8))


def as_bytes(words: Tensor) -> Tensor:
    """Each row's bytes, for any strides. It is a view of a contiguous tensor."""
    return words.unsqueeze(-1).view(torch.uint8).flatten(-2)


def scaled_product(a: Tensor, b: Tensor, scale: Tensor, token_scale: Tensor) -> Tensor:
    """The exact int8 `a @ b` in float32, times a scale for each column and then one for each row."""
    return (
        int8_matmul(a, b, torch.float32)
        .mul_(scale.reshape(-1).float())
        .mul_(token_scale.reshape(-1, 1).float())
    )
