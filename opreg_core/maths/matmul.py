"""Matrix products of narrow types: floats accumulate in float32, and integers exactly.

The functions take operands of any strides and batch as `torch.matmul` does. They are meant for kernels,
which run with gradients off.
"""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core.maths._torch import cpu_multiplies

_HALVES = (torch.float16, torch.bfloat16)
# How many elements of `b` are widened at a time: few enough to be still in the cache when multiplied.
_CHUNK = 1 << 20
# A sum of this many int8 products is at most 2**24, so float32 holds it exactly.
_EXACT_IN_FLOAT32 = 1024
_EXACT_IN_INT32 = 2**17 - 1


def widened_matmul(a: Tensor, b: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`a @ b`, accumulated in float32 and rounded once to `dtype`, as a new contiguous tensor.

    The operands have at least two dimensions, and any dtypes that convert to float32.
    """
    if _multiplies_as_is(a, b, dtype):
        return torch.matmul(_dense_if_vector(a), _dense_if_vector(b)).contiguous()
    if b.dim() == 2 == a.dim() and b.is_cpu and b.dtype is not torch.float32 and b.numel() > _CHUNK:
        return _matmul_by_chunks(a.float(), b).to(dtype)
    return torch.matmul(a.float(), b.float()).contiguous().to(dtype)


def matmul_into(a: Tensor, b: Tensor, out: Tensor) -> None:
    """`widened_matmul` of some rows and their expert's weight, into a contiguous `out`."""
    if _multiplies_as_is(a, b, out.dtype):
        torch.mm(_dense_if_vector(a), _dense_if_vector(b), out=out)
    else:
        out.copy_(widened_matmul(a, b, out.dtype))


def int8_matmul(a: Tensor, b: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    """The exact `a @ b` of values from -128 to 127, converted once to `dtype`, at any depth.

    It runs on float32 units, which every device has. Integer ones are absent or saturate on many CPUs.
    """
    depth = a.shape[-1]
    if depth <= _EXACT_IN_FLOAT32:
        return widened_matmul(a, b).to(dtype)
    wide = torch.int32 if depth <= _EXACT_IN_INT32 else torch.int64
    slabs = zip(a.split(_EXACT_IN_FLOAT32, -1), b.split(_EXACT_IN_FLOAT32, -2), strict=True)
    total = widened_matmul(*next(slabs)).to(wide)
    for slab in slabs:
        total += widened_matmul(*slab).to(wide)
    return total.to(dtype)


def _multiplies_as_is(a: Tensor, b: Tensor, dtype: torch.dtype) -> bool:
    """torch's own 16-bit product accumulates in float32 too, but is slow on a CPU without instructions for it."""
    if not (a.dtype is dtype is b.dtype):
        return False
    return dtype is torch.float32 or (dtype in _HALVES and (not a.is_cpu or cpu_multiplies(dtype)))


def _dense_if_vector(matrix: Tensor) -> Tensor:
    """torch 2.7's bfloat16 product by oneDNN ignores the gaps in a single row or column, with no error."""
    return matrix.contiguous() if matrix.dtype in _HALVES and 1 in matrix.shape[-2:] else matrix


def _matmul_by_chunks(a: Tensor, b: Tensor) -> Tensor:
    """Widen `b` piece by piece into one buffer: a whole float32 copy costs more than a thin product."""
    (rows, depth), columns = a.shape, b.shape[1]
    out = a.new_empty(rows, columns)
    by_columns = b.stride(0) < b.stride(1)
    lines = b.t() if by_columns else b
    # Each piece passes over all of `a` or `out`, so tall products take thicker pieces.
    step = min(max(_CHUNK // lines.shape[1], 4 * rows, 1), lines.shape[0])
    buffer = a.new_empty(step, lines.shape[1])
    for start in range(0, columns if by_columns else depth, step):
        piece = lines[start : start + step]
        wide = buffer[: piece.shape[0]].copy_(piece)
        if not by_columns:
            out.addmm_(a[:, start : start + step], wide, beta=1 if start else 0)
        else:
            torch.mm(a, wide.t(), out=out[:, start : start + step])
    return out
