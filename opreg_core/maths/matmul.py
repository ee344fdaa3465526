"""Matrix products of narrow types: floats accumulate in float32, and integers exactly.

The functions take operands of any strides and batch as `torch.matmul` does. They are meant for kernels,
which run with gradients off.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from opreg_core.maths._torch import cpu_multiplies

_HALVES = (torch.float16, torch.bfloat16)
# How many elements of `b` are widened at a time: few enough to be still in the cache when multiplied.
_CHUNK = 1 << 20
_WORTH_THREADS = 1 << 18
_THIN = 16
# A sum of this many int8 products is at most 2**24, so float32 holds it exactly.
_EXACT_IN_FLOAT32 = 1024
_EXACT_IN_INT32 = 2**17 - 1


def widened_matmul(a: Tensor, b: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`a @ b`, accumulated in float32 and rounded once to `dtype`, as a new contiguous tensor.

    The operands have at least two dimensions, and any dtypes that convert to float32.
    """
    if a.dtype is dtype is b.dtype:
        if dtype is torch.float32:
            return _float32_matmul(a, b)
        if dtype in _HALVES and _native_wins(a, b):
            return torch.matmul(a, b).contiguous()
        if dtype is torch.float16 and _suits_row_sums(a, b):
            return _matmul_by_row_sums(a, b)
    if b.dim() == 2 == a.dim() and b.is_cpu and b.dtype is not torch.float32 and b.numel() > _CHUNK:
        return _matmul_by_chunks(a.float(), b).to(dtype)
    return _float32_matmul(a.float(), b.float()).to(dtype=dtype)


def matmul_into(a: Tensor, b: Tensor, out: Tensor) -> None:
    """`widened_matmul` of some rows and their expert's weight, into a contiguous `out`."""
    dtype = out.dtype
    # An expert's weight is seldom in the cache, which makes widening bfloat16 pay later.
    direct = dtype is torch.float32 or _native_wins(a, b, 4 if dtype is torch.bfloat16 else 2)
    if direct and a.dtype is dtype is b.dtype:
        torch.mm(a, b, out=out)
    else:
        out.copy_(widened_matmul(a, b, dtype))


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


def _native_wins(a: Tensor, b: Tensor, rows_on_one_thread: int = 2) -> bool:
    """Whether torch's own 16-bit product, which also accumulates in float32, beats widening."""
    if not a.is_cpu or cpu_multiplies(a.dtype):
        return True
    # Without 16-bit instructions only dot products along contiguous memory are fast. Each row of `a`
    # reads `b` anew, but they gain more from threads than widening does.
    most_rows = rows_on_one_thread if torch.get_num_threads() == 1 else 4 if b.numel() <= _CHUNK else 5
    return a.dim() == 2 == b.dim() and a.shape[0] <= most_rows and a.stride(1) == 1 == b.stride(0)


def _suits_row_sums(a: Tensor, b: Tensor) -> bool:
    thin = a.dim() == 2 == b.dim() and 0 < a.shape[0] <= 5
    # The kernel generates code for each width, and reads all of `b` for each row of `a`.
    return thin and _WORTH_THREADS < b.numel() <= _CHUNK and b.shape[1] <= 4096 and b.is_contiguous()


def _matmul_by_row_sums(a: Tensor, b: Tensor) -> Tensor:
    """A weighted sum of rows widens them in registers, so `b` is never copied.

    It suits float16 only, because its bfloat16 results do not round ties to even.
    """
    every_row = torch.arange(b.shape[0], device=b.device).expand(a.shape)
    return embedding_bag(every_row, b, mode="sum", per_sample_weights=a.contiguous())


def _float32_matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() != 2 or b.dim() != 2:
        return torch.matmul(a, b).contiguous()
    if _suits_blocks(a, b):
        return _matmul_by_blocks(a, b, a.new_empty(a.shape[0], b.shape[1]))
    return torch.mm(a, b)


def _suits_blocks(a: Tensor, b: Tensor) -> bool:
    if b.numel() < _WORTH_THREADS or a.shape[0] > _THIN or not b.is_cpu or b.stride(0) != 1:
        return False
    threads = torch.get_num_threads()
    return threads > 1 and b.shape[1] % threads == 0


def _matmul_by_blocks(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    """On some CPUs the BLAS gives a thin product to one thread. A batch of column blocks goes to all."""
    (rows, depth), parts = a.shape, torch.get_num_threads()
    width, step = b.shape[1] // parts, b.stride(1)
    batch = a.expand(parts, rows, depth), b.as_strided((parts, depth, width), (width * step, 1, step))
    if rows == 1:
        torch.bmm(*batch, out=out.view(parts, 1, width))
    else:
        out.view(rows, parts, width).copy_(torch.bmm(*batch).transpose(0, 1))
    return out


def _matmul_by_chunks(a: Tensor, b: Tensor) -> Tensor:
    """Widen `b` piece by piece into one buffer: a whole float32 copy costs more than a thin product."""
    (rows, depth), columns = a.shape, b.shape[1]
    out = a.new_empty(rows, columns)
    by_columns = b.stride(0) < b.stride(1)
    lines = b.t() if by_columns else b
    # Each piece passes over all of `a` or `out`, so tall products take thicker pieces.
    step = max(_CHUNK // lines.shape[1], 4 * rows, 1)
    step = min(step + -step % torch.get_num_threads(), lines.shape[0])
    buffer = a.new_empty(step, lines.shape[1])
    for start in range(0, columns if by_columns else depth, step):
        piece = lines[start : start + step]
        wide = buffer[: piece.shape[0]].copy_(piece)
        if not by_columns:
            out.addmm_(a[:, start : start + step], wide, beta=1 if start else 0)
        elif _suits_blocks(a, wide.t()):
            _matmul_by_blocks(a, wide.t(), out[:, start : start + step])
        else:
            torch.mm(a, wide.t(), out=out[:, start : start + step])
    return out
