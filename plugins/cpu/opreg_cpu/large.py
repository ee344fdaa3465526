"""Products of floats with many rows, through the faster of torch's float32 libraries."""

from __future__ import annotations

import threading
from functools import cache

import torch
from torch import Tensor

from opreg_core.maths.matmul import widened_matmul
from opreg_cpu import _torch
from opreg_cpu.compiling import cpu_fact
from opreg_cpu.views import plain

# Below this many multiplications, a call of oneDNN costs more than it saves.
_LARGE = 128**3
# The floats that a thread may keep between calls. Fresh memory of this size costs more to fault in than to fill.
_MOST_KEPT = 1 << 23

_kept = threading.local()


@cache
def _vendor() -> str:
    return cpu_fact("vendor_id")


@cache
def _mkl_is_held_back() -> bool:
    """MKL uses AVX-512 only on Intel's processors. Where both libraries have just AVX2, it is as good."""
    return _vendor() != "GenuineIntel" and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _onednn_is_faster() -> bool:
    return _mkl_is_held_back() and _torch.onednn_is_on()


def needs_no_widening(dtype: torch.dtype) -> bool:
    return dtype is torch.float32 or _torch.multiplies_natively(dtype)


def gains(a: Tensor, b: Tensor, dtype: torch.dtype) -> bool:
    """Whether `product` beats the portable route. Only x86 processors name a vendor."""
    if (
        a.numel() * b.shape[1] < _LARGE
        or not _vendor()
        or (a.dtype is dtype and _torch.multiplies_natively(dtype))
    ):
        return False
    return a.dtype is not torch.float32 or _onednn_is_faster()


def product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """`a @ b`, accumulated in float32 and rounded once, as a new contiguous tensor."""
    (rows, depth), columns = a.shape, b.shape[1]
    multiply = _onednn_mm if _onednn_is_faster() else None
    if a.dtype is torch.float32:
        return (multiply or torch.mm)(a, b).to(dtype)
    # A wide `b` is widened a panel of columns at a time.
    width = min(columns, (_MOST_KEPT - rows * depth) // (depth + rows))
    if width < min(columns, rows):
        return widened_matmul(a, b, dtype)
    out = a.new_empty(rows, columns, dtype=dtype)
    for_a, for_b, for_out = _scratch(rows * depth, depth * width, rows * width)
    left = _widened(a, for_a)
    for panel, result in zip(b.split(width, 1), out.split(width, 1), strict=True):
        right = _widened(panel, for_b)
        wide = for_out[: result.numel()].view(result.shape)
        result.copy_(multiply(left, right) if multiply else torch.mm(left, right, out=wide))
    return out


def _onednn_mm(a: Tensor, b: Tensor) -> Tensor:
    return _torch.onednn_linear(plain(a), plain(b.mT))


def _scratch(*sizes: int) -> tuple[Tensor, ...]:
    if len(getattr(_kept, "floats", ())) < sum(sizes):
        with torch.inference_mode(False):
            _kept.floats = torch.empty(sum(sizes), dtype=torch.float32, device="cpu")
    parts: tuple[Tensor, ...] = _kept.floats[: sum(sizes)].split(sizes)
    return parts


def _widened(matrix: Tensor, floats: Tensor) -> Tensor:
    """A copy in the same order in memory, since transposing costs several times as much."""
    if matrix.stride(0) < matrix.stride(1):
        return _widened(matrix.mT, floats).mT
    return floats[: matrix.numel()].view(matrix.shape).copy_(matrix)
