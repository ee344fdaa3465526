"""Naive float64 references and encoders for the matmul tests. They share no code with the kernels."""

import math
import struct

import pytest
import torch

from opreg_core import ArgumentError

FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(dtype)


def int8(*shape, low=-128, high=128):
    return torch.randint(low, high, shape, dtype=torch.int8)


def product(a, b):
    return (a.double().unsqueeze(-1) * b.double().unsqueeze(-3)).sum(-2)


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def assert_rounded_once(got, exact, dtype):
    """Within half a unit in the last place, plus what a float32 sum may lose."""
    assert (got.dtype, got.shape) == (dtype, exact.shape)
    assert got.is_contiguous()
    size = float(exact.abs().max()) if exact.numel() else 0.0
    half_ulp = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(got.double(), exact, rtol=half_ulp, atol=4e-6 * max(size, 1.0))


def to_nz(matrix, strip=None):
    if matrix.dim() == 3:
        return torch.stack([to_nz(one, strip) for one in matrix])
    strip = strip or 32 // matrix.element_size()
    rows, columns = matrix.shape
    r, c = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    flat = matrix.new_empty(rows * columns)
    flat[(c // strip) * rows * strip + r * strip + c % strip] = matrix
    return flat.view(rows, columns)


def stored(matrix, trans=False, nz=False):
    matrix = (matrix.mT if trans else matrix).contiguous()
    return to_nz(matrix) if nz else matrix


def strided(tensor):
    """The same values at a storage offset, with gaps between the elements."""
    wide = tensor.new_zeros(*tensor.shape[:-1], 2 * tensor.shape[-1] + 1)
    return wide[..., 1::2].copy_(tensor)


def pack_int4(values):
    nibbles = values.long() % 16
    return (nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).to(torch.uint8).view(torch.int8)


def pack_scale(scale):
    return torch.tensor([int.from_bytes(struct.pack("<f", value), "little") for value in scale.tolist()])


def raises_for(function, argument):
    return pytest.raises(ArgumentError, match=rf"\b{function}\)?: {argument} must ")
