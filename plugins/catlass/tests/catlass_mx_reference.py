"""Naive float64 versions of the MX formats, and random operands that know their own values."""

import math

import pytest
import torch

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
needs_fp4 = pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no FP4 dtype")
KINDS = [E4M3, E5M2, pytest.param("fp4", marks=needs_fp4)]


def cdiv(count, size):
    return math.ceil(count / size)


def fp4_values(codes):
    return torch.tensor(FP4_VALUES, dtype=torch.float64)[codes]


def pack_rows(codes):
    """Two codes a byte, the earlier one low; each row starts on a new byte."""
    packed = []
    for row in codes.flatten(0, -2).tolist():
        row = [*row, 15]
        packed += [row[at] + 16 * row[at + 1] for at in range(0, len(row) - 1, 2)]
    return torch.tensor(packed, dtype=torch.uint8)


def random_scales(*lead, depth):
    """e8m0 scales (*lead, K2, 2), whose unused slot is NaN, and the factor of each element (*lead, K)."""
    codes = torch.randint(123, 130, (*lead, 2 * cdiv(depth, 64)))
    codes[..., cdiv(depth, 32) :] = 255
    factors = 2.0 ** (codes[..., torch.arange(depth) // 32].double() - 127)
    return codes.to(torch.uint8).unflatten(-1, (cdiv(depth, 64), 2)).view(E8M0), factors


def operand(kind, *lead, depth, depth_first=False):
    """The stored elements and scales of a random operand, and its values as (*lead, K)."""
    scales, factors = random_scales(*lead, depth=depth)
    if kind == "fp4":
        codes = torch.randint(16, (*lead, depth))
        values = fp4_values(codes)
        codes = codes.mT if depth_first else codes
        packed = pack_rows(codes)
        junk = torch.randint(256, (codes.numel() - len(packed),), dtype=torch.uint8)
        stored = torch.cat([packed, junk]).view(codes.shape).view(torch.float4_e2m1fn_x2)
    else:
        stored = torch.randn(*lead, depth).to(kind)
        values = stored.double()
        stored = stored.mT.contiguous() if depth_first else stored
    if depth_first:
        scales = scales.transpose(-3, -2).contiguous()
    return stored, scales, values * factors


def round4(value):
    size = min(abs(value), 6)
    code = min(range(8), key=lambda code: (abs(FP4_VALUES[code] - size), code % 2))
    return math.copysign(FP4_VALUES[code], value)


def mx_byte(block, emax):
    peak = max(abs(value) for value in block)
    return 0 if peak < 2.0**-126 else max(math.floor(math.log2(peak)) + 127 - emax, 0)


def strided(tensor):
    """The same values, at a storage offset and with gaps between them."""
    bits = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    spread = torch.stack([torch.ones_like(bits), bits], -1)[..., 1]
    return spread.view(tensor.dtype)


def assert_matches(got, want, dtype):
    """`got` is a dense `dtype` tensor, off by no more than its own rounding and a float32 sum's."""
    assert got.dtype == dtype
    assert got.is_contiguous()
    peak = want.abs().max().item() if want.numel() else 0
    torch.testing.assert_close(got.double(), want, rtol=torch.finfo(dtype).eps, atol=2e-6 * peak + 1e-7)
