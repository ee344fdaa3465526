"""The matmul functions that do more than pass their parameters to the raw op, which they get as `op`."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from opreg_core import ArgumentError

_NO_FLAGS = (False, False, False, False)


def slice_m_gelu(op: Callable[..., Tensor], mat1: Tensor, mat2: Tensor, groupList: Tensor) -> Tensor:
    return op(mat1, mat2, groupList, torch.float16, *_NO_FLAGS)


def gemv(
    op: Callable[..., Tensor],
    matA: Tensor,
    vecX: Tensor,
    outDType: torch.dtype | str = torch.float32,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Tensor:
    return op(matA, vecX, outDType, alpha, beta, *_NO_FLAGS)


def symm(
    op: Callable[..., Tensor],
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | str = torch.float32,
    side: int = 0,
    uplo: int = 0,
    alpha: float = 1.0,
) -> Tensor:
    return op(mat1, mat2, _float32("symm", out_dtype), side, uplo, alpha)


def trmm(
    op: Callable[..., Tensor],
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | str = torch.float32,
    side: int = 0,
    uplo: int = 0,
    trans: int = 0,
    diag: int = 0,
    alpha: float = 1.0,
) -> Tensor:
    return op(mat1, mat2, _float32("trmm", out_dtype), side, uplo, trans, diag, alpha)


def planar(
    op: Callable[..., tuple[Tensor, Tensor]], a_real: Tensor, a_imag: Tensor, b_real: Tensor, b_imag: Tensor
) -> tuple[Tensor, Tensor]:
    return op(a_real, a_imag, _transposed(b_real), _transposed(b_imag))


def _float32(function: str, dtype: torch.dtype | str) -> torch.dtype:
    if not isinstance(dtype, str):
        return dtype
    if dtype.lower() not in ("float", "float32", "torch.float32"):
        raise ArgumentError("out_dtype", "name float32", repr(dtype), function)
    return torch.float32


def _transposed(plane: Tensor) -> Tensor:
    # The op itself reports anything else.
    return plane.t().contiguous() if isinstance(plane, Tensor) and plane.dim() == 2 else plane
