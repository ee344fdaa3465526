"""The BLAS-style ops."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from opreg_catlass.dense import kernels as dense
from opreg_catlass.operands import expect_matrices, expect_unset, product_size
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
)
from opreg_core.maths.matmul import widened_matmul


def _times(alpha: float, product: Tensor) -> Tensor:
    return product if alpha == 1 else product.mul_(alpha)


def _expect_square(name: str, matrix: Tensor) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ArgumentError(name, "be square", f"shape {list(matrix.shape)}")


def gemm_meta(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, alpha: float, beta: float, *flags: bool
) -> Tensor:
    return dense.matmul_meta(mat1, mat2, out_dtype, *flags)


def gemm(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, alpha: float, beta: float, *flags: bool
) -> Tensor:
    expect_choice("outDType", out_dtype, FLOATS)
    return _times(alpha, dense.matmul(mat1, mat2, torch.float32, *flags)).to(out_dtype)


def gemv_meta(
    matrix: Tensor, vector: Tensor, out_dtype: torch.dtype, alpha: float, beta: float, *flags: bool
) -> Tensor:
    expect_rank("matA", matrix, 2)
    expect_dtype("matA", matrix, *FLOATS)
    expect_shape("vecX", vector, matrix.shape[1:])
    expect_dtype("vecX", vector, matrix.dtype)
    expect_device(matrix.device, vecX=vector)
    expect_choice("outDType", out_dtype, FLOATS)
    expect_unset(**dict(zip(("transA", "transB", "formatA", "formatB"), flags, strict=True)))
    return matrix.new_empty(matrix.shape[0], dtype=out_dtype)


def gemv(
    matrix: Tensor, vector: Tensor, out_dtype: torch.dtype, alpha: float, beta: float, *flags: bool
) -> Tensor:
    out = gemv_meta(matrix, vector, out_dtype, alpha, beta, *flags)
    return out.copy_(_times(alpha, widened_matmul(vector[None], matrix.mT))[0])


def gemv_wrapper(
    op: Callable[..., Tensor],
    matA: Tensor,
    vecX: Tensor,
    outDType: torch.dtype | str = torch.float32,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Tensor:
    return op(matA, vecX, outDType, alpha, beta)


def _check_sided(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, side: int, uplo: int) -> tuple[int, int]:
    expect_matrices(mat1, mat2)
    expect_dtype("mat1", mat1, torch.float32)
    expect_dtype("mat2", mat2, torch.float32)
    expect_choice("out_dtype", out_dtype, (torch.float32,))
    expect_choice("side", side, (0, 1))
    expect_choice("uplo", uplo, (0, 1))
    _expect_square(*(("mat2", mat2) if side else ("mat1", mat1)))
    rows, _, columns = product_size(mat1, mat2, False, False)
    return rows, columns


def symm_meta(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, side: int, uplo: int, alpha: float
) -> Tensor:
    if not abs(alpha - 1) < 1e-6:
        raise ArgumentError("alpha", "be 1", alpha)
    return mat1.new_empty(_check_sided(mat1, mat2, out_dtype, side, uplo))


def symm(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, side: int, uplo: int, alpha: float) -> Tensor:
    return torch.mm(mat1, mat2, out=symm_meta(mat1, mat2, out_dtype, side, uplo, alpha))


def trmm_meta(
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype,
    side: int,
    uplo: int,
    trans: int,
    diag: int,
    alpha: float,
) -> Tensor:
    expect_choice("trans", trans, (0, 1))
    expect_choice("diag", diag, (0,))
    return mat1.new_empty(_check_sided(mat1, mat2, out_dtype, side, uplo))


def trmm(
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype,
    side: int,
    uplo: int,
    trans: int,
    diag: int,
    alpha: float,
) -> Tensor:
    out = trmm_meta(mat1, mat2, out_dtype, side, uplo, trans, diag, alpha)
    if trans:
        mat1, mat2 = (mat1, mat2.mT) if side else (mat1.mT, mat2)
    return _times(alpha, torch.mm(mat1, mat2, out=out))


def planar_meta(a_real: Tensor, a_imag: Tensor, b_real: Tensor, b_imag: Tensor) -> tuple[Tensor, Tensor]:
    """The raw op takes B's planes transposed, so its errors give sizes by name."""
    planes = {"a_real": a_real, "a_imag": a_imag, "b_real": b_real, "b_imag": b_imag}
    for name, plane in planes.items():
        expect_rank(name, plane, 2)
        expect_dtype(name, plane, torch.float16)
    expect_device(a_real.device, **planes)
    expect_shape("a_imag", a_imag, a_real.shape)
    (rows, depth), columns = a_real.shape, b_real.shape[0]
    for name in ("b_real", "b_imag"):
        got_columns, got_depth = planes[name].shape
        if got_depth != depth or got_columns != columns:
            raise ArgumentError(
                name, f"have K = {depth} and N = {columns}", f"K = {got_depth} and N = {got_columns}"
            )
    real = a_real.new_empty(rows, columns, dtype=torch.float32)
    return real, torch.empty_like(real)


def planar(a_real: Tensor, a_imag: Tensor, b_real: Tensor, b_imag: Tensor) -> tuple[Tensor, Tensor]:
    real, imag = planar_meta(a_real, a_imag, b_real, b_imag)
    a_real, a_imag, b_real, b_imag = a_real.float(), a_imag.float(), b_real.float().mT, b_imag.float().mT
    torch.mm(a_real, b_real, out=real).addmm_(a_imag, b_imag, alpha=-1)
    torch.mm(a_real, b_imag, out=imag).addmm_(a_imag, b_real)
    return real, imag


def planar_wrapper(
    op: Callable[..., tuple[Tensor, Tensor]], a_real: Tensor, a_imag: Tensor, b_real: Tensor, b_imag: Tensor
) -> tuple[Tensor, Tensor]:
    return op(a_real, a_imag, _transposed(b_real), _transposed(b_imag))


def _transposed(plane: Tensor) -> Tensor:
    # The op itself reports anything else.
    return plane.t().contiguous() if isinstance(plane, Tensor) and plane.dim() == 2 else plane


def inverse_meta(matrix: Tensor) -> Tensor:
    expect_rank("A", matrix, 2)
    expect_dtype("A", matrix, torch.float32)
    _expect_square("A", matrix)
    return matrix.new_empty(matrix.shape)


def inverse(matrix: Tensor) -> Tensor:
    out = inverse_meta(matrix)
    found, zero_pivot = torch.linalg.inv_ex(matrix)
    if zero_pivot.item():
        raise _singular()
    return out.copy_(found)


def inverse_on_npu(op: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
    """Finding a zero pivot beforehand costs as much as inverting, so look for its traces afterwards."""
    found = op(matrix)
    if not found.isfinite().all() and matrix.isfinite().all():
        raise _singular()
    return found


def _singular() -> ArgumentError:
    return ArgumentError("A", "be invertible", "a singular matrix")
