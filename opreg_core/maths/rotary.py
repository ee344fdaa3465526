"""Rotary embeddings, in float32."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor


def rotated_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x * cos + cat(-second half, first half) * sin` as a new float32 tensor; `cos` and `sin` broadcast."""
    x = x.float()
    first, second = x.chunk(2, -1)
    return (x * cos).addcmul_(torch.cat([-second, first], -1), sin)


def rotate_halves_(angles: Tensor, *tensors: Tensor) -> None:
    """Turn channel `i` with `i + D / 2` in rows `[T, H * D]`. `angles` is float32 `[T, D]`: cosines, then sines."""
    tokens, width = angles.shape
    cos, sin = angles.view(tokens, 2, 1, 1, width // 2).unbind(1)
    signed_sin = sin * _signs(sin.device)
    for rows in tensors:
        pairs = rows.view(tokens, rows.shape[1] // width, 2, width // 2)
        wide = pairs.float()
        partners = wide.flip(2)
        wide.mul_(cos).addcmul_(partners, signed_sin)
        if wide is not pairs:
            pairs.copy_(wide)


def rotate_neighbours_(angles: Tensor, *tensors: Tensor) -> None:
    """Like `rotate_halves_`, but channel `2 * i` turns with `2 * i + 1`."""
    tokens, width = angles.shape
    turns = torch.complex(*angles.unsqueeze(1).chunk(2, -1))
    for rows in tensors:
        pairs = rows.view(tokens, rows.shape[1] // width, width // 2, 2)
        wide = pairs.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        torch.view_as_complex(wide).mul_(turns)
        pairs.copy_(wide)


@cache
def _signs(device: torch.device) -> Tensor:
    return torch.tensor([[-1.0], [1.0]], dtype=torch.float32, device=device)
