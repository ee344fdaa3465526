"""Matmuls of MX operands. Each kernel fills the tensor that its meta function checks for and allocates."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_catlass.mx.operands import expect_fp4, expect_fp8, expect_packed_weight, expect_scales
from opreg_catlass.operands import expect_matrices, product_size
from opreg_core.authoring.checks import expect_choice, expect_dtype, expect_rank, expect_shape
from opreg_core.maths.mx_matmul import MxMatrix, multiply, multiply_stacks, scale_shape


def scaled_size(
    mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, trans_a: bool, trans_b: bool
) -> tuple[int, int]:
    """Check K and the scales of operands whose ranks are right, and give M and N."""
    rows, depth, columns = product_size(mat1, mat2, trans_a, trans_b)
    device = mat1.device
    expect_scales("mx_scale_a", scale_a, device, *mat1.shape[:-2], *scale_shape(rows, depth, trans_a))
    expect_scales("mx_scale_b", scale_b, device, *mat2.shape[:-2], *scale_shape(columns, depth, not trans_b))
    return rows, columns


def operands(
    mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, trans_a: bool, trans_b: bool
) -> tuple[MxMatrix, MxMatrix]:
    return MxMatrix.of(mat1, scale_a, trans_a), MxMatrix.of(mat2, scale_b, not trans_b)


def fp8_matmul_meta(mat1: Tensor, mat2: Tensor, *rest: Any) -> Tensor:
    expect_matrices(mat1, mat2)
    expect_fp8(mat1, mat2)
    return mat1.new_empty(scaled_size(mat1, mat2, *rest), dtype=torch.float32)


def fp8_matmul(*arguments: Any) -> Tensor:
    out = fp8_matmul_meta(*arguments)
    return multiply(*operands(*arguments), out)


def fp4_matmul_meta(mat1: Tensor, mat2: Tensor, *rest: Any) -> Tensor:
    expect_matrices(mat1, mat2)
    expect_fp4(mat1, mat2)
    return mat1.new_empty(scaled_size(mat1, mat2, *rest), dtype=torch.float32)


def fp4_matmul(*arguments: Any) -> Tensor:
    out = fp4_matmul_meta(*arguments)
    return multiply(*operands(*arguments), out)


def batch_matmul_meta(
    mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, trans_a: bool, trans_b: bool
) -> Tensor:
    expect_choice("transA", trans_a, (False,))
    expect_choice("transB", trans_b, (True,))
    expect_rank("mat1", mat1, 3)
    expect_shape("mat2", mat2, (mat1.shape[0], "N", "K"))
    expect_dtype("mat1", mat1, torch.float8_e4m3fn)
    expect_dtype("mat2", mat2, torch.float8_e4m3fn)
    size = scaled_size(mat1, mat2, scale_a, scale_b, trans_a, trans_b)
    return mat1.new_empty((mat1.shape[0], *size), dtype=torch.bfloat16)


def batch_matmul(*arguments: Any) -> Tensor:
    out = batch_matmul_meta(*arguments)
    return multiply_stacks(*operands(*arguments), out)


def a8w4_size(mat1: Tensor, scale_a: Tensor, scale_b: Tensor, *scale_ranks: int) -> tuple[int, int]:
    """M and N for e4m3 rows and a flat weight, whose N only its scales tell."""
    expect_rank("mat1", mat1, 2)
    expect_dtype("mat1", mat1, torch.float8_e4m3fn)
    expect_rank("mx_scale_b", scale_b, *scale_ranks)
    rows, depth = mat1.shape
    columns = scale_b.shape[-3]
    expect_scales("mx_scale_a", scale_a, mat1.device, *scale_shape(rows, depth))
    expect_scales("mx_scale_b", scale_b, mat1.device, *scale_b.shape[:-3], *scale_shape(columns, depth))
    return rows, columns


def a8w4_matmul_meta(mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    rows, columns = a8w4_size(mat1, scale_a, scale_b, 3)
    expect_packed_weight("mat2", mat2, "mat1", mat1, columns)
    return mat1.new_empty((rows, columns), dtype=torch.float32)


def a8w4_matmul(mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    out = a8w4_matmul_meta(mat1, mat2, scale_a, scale_b)
    weight = MxMatrix.packed(mat2, scale_b, out.shape[1], mat1.shape[1])
    return multiply(MxMatrix.of(mat1, scale_a), weight, out)
