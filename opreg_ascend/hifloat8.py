"""hifloat8: Ascend's 8-bit float, which has fewer fraction bits the further its exponent is from 0."""

from __future__ import annotations

from functools import cache
from math import inf, nan

import torch
from torch import Tensor

_SIGN = 0x80
_INFINITY = 0x6F
# The bits that a code starts with, and how many of the following ones are the exponent's.
_PREFIXES = {"0001": 0, "001": 1, "01": 2, "10": 3, "11": 4}


def _magnitude(code: int) -> float:
    bits = f"{code:07b}"
    for prefix, width in _PREFIXES.items():
        if bits.startswith(prefix):
            rest = bits.removeprefix(prefix)
            # The exponent is a sign, then a magnitude whose leading one is not stored.
            exponent = (-1) ** int(rest[0]) * int("1" + rest[1:width], 2) if width else 0
            fraction = rest[width:]
            return inf if code == _INFINITY else int("1" + fraction, 2) * 2.0 ** (exponent - len(fraction))
    return 2.0 ** (code - 23) if code else 0.0


@cache
def _tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Each byte's value, the finite positive codes by size, and the midpoints between their values."""
    sizes = [_magnitude(code) for code in range(_SIGN)]
    values = torch.tensor([*sizes, nan, *(-size for size in sizes[1:])], dtype=torch.float32, device=device)
    ordered, codes = values[:_SIGN].sort()
    return values, codes[:-1].to(torch.uint8), (ordered[:-2] + ordered[1:-1]) / 2


def decode_hifloat8(codes: Tensor) -> Tensor:
    """Bytes as a new float32 tensor."""
    return _tables(codes.device)[0][codes.view(torch.uint8).int()]


def encode_hifloat8(values: Tensor) -> Tensor:
    """The nearest finite codes, ties away from zero. There is no -0: its code is NaN's."""
    _, ordered, midpoints = _tables(values.device)
    codes = ordered[torch.bucketize(values.abs().contiguous(), midpoints, right=True, out_int32=True)]
    return torch.where((values < 0) & (codes != 0), codes | _SIGN, codes).masked_fill_(values.isnan(), _SIGN)
