"""Floating-point matmuls: plain, with an activation or an addend, and batched."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from opreg_catlass.kernels.operands import expect_floats, expect_matrices, logical, product_size
from opreg_core.maths.matmul import widened_matmul

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
    "gelu": partial(functional.gelu, approximate="tanh"),
}


def _check(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> tuple[int, int]:
    expect_matrices(mat1, mat2)
    expect_floats(mat1, mat2, out_dtype)
    rows, _, columns = product_size(mat1, mat2, *flags)
    return rows, columns


def matmul_meta(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    return mat1.new_empty(_check(mat1, mat2, out_dtype, *flags), dtype=out_dtype)


def matmul(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, trans_a: bool, trans_b: bool, nz_a: bool, nz_b: bool
) -> Tensor:
    _check(mat1, mat2, out_dtype, trans_a, trans_b, nz_a, nz_b)
    return widened_matmul(logical(mat1, trans_a, nz_a), logical(mat2, trans_b, nz_b), out_dtype)


def activated(activation: str) -> Callable[..., Tensor]:
    def kernel(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
        _check(mat1, mat2, out_dtype, *flags)
        return ACTIVATIONS[activation](matmul(mat1, mat2, torch.float32, *flags)).to(out_dtype)

    return kernel
