"""Rotary embeddings, in float32."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor


def turned(x: Tensor, mode: str) -> Tensor:
    """Each pair `(u, v)` of the last dimension as `(-v, u)`.

    The pairs are `(i, i + D / 2)` in mode "half", `(2 * i, 2 * i + 1)` in "interleave", and in "quarter"
    those of "half" within each half.
    """
    half = x.shape[-1] // 2
    if mode == "half":
        return torch.cat([-x[..., half:], x[..., :half]], -1)
    if mode == "quarter":
        return turned(x.unflatten(-1, (2, half)), "half").flatten(-2)
    return torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Tensor:
    """`x * cos + turned(x) * sin` as a new float32 tensor; `cos` and `sin` broadcast."""
    x = x.float()
    return torch.addcmul(x * cos, turned(x, mode), sin)


def rotated_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x * cos + cat(-second half, first half) * sin` as a new float32 tensor; `cos` and `sin` broadcast."""
    return rotated(x, cos, sin, "half")


def rotated_evens_first(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """DeepSeek's form: the even channels, then the odd ones, turned as halves and left in that order."""
    return rotated(torch.cat([x[..., 0::2], x[..., 1::2]], -1), cos, sin, "half")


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
