"""Floating-point matmuls: plain, with an activation or an addend, and batched."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from opreg_catlass.operands import (
    expect_floats,
    expect_matrices,
    logical,
    logical_pair,
    product_size,
)
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
    expect_writable,
)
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


def add_meta(mat1: Tensor, mat2: Tensor, x: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    expect_shape("x", x, _check(mat1, mat2, out_dtype, *flags))
    expect_dtype("x", x, out_dtype)
    expect_device(mat1.device, x=x)
    expect_writable(x=x)
    return x


def add(mat1: Tensor, mat2: Tensor, x: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    add_meta(mat1, mat2, x, out_dtype, *flags)
    return x.copy_(matmul(mat1, mat2, torch.float32, *flags).add_(x))


def _check_bias(
    mat1: Tensor, mat2: Tensor, bias: Tensor, out_dtype: torch.dtype, *flags: bool
) -> tuple[int, int]:
    rows, columns = _check(mat1, mat2, out_dtype, *flags)
    expect_shape("bias", bias, (columns,))
    expect_dtype("bias", bias, *FLOATS)
    expect_device(mat1.device, bias=bias)
    return rows, columns


def biased_meta(mat1: Tensor, mat2: Tensor, bias: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    return mat1.new_empty(_check_bias(mat1, mat2, bias, out_dtype, *flags), dtype=out_dtype)


def biased(mat1: Tensor, mat2: Tensor, bias: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    _check_bias(mat1, mat2, bias, out_dtype, *flags)
    return matmul(mat1, mat2, torch.float32, *flags).add_(bias).to(out_dtype)


def batch_first(operand: Tensor, batch_second: bool = False) -> Tensor:
    """A 3-D view with the batch in front. A matrix is a batch of one."""
    if operand.dim() == 2:
        return operand.unsqueeze(0)
    return operand.transpose(0, 1) if batch_second else operand


def _check_batches(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool
) -> tuple[Tensor, Tensor, tuple[int, int, int]]:
    """Both operands with the batch in front, and (L, M, N)."""
    expect_rank("mat1", mat1, 2, 3)
    expect_rank("mat2", mat2, 2, 3)
    expect_floats(mat1, mat2, out_dtype)
    first, second = batch_first(mat1, *flags[4:5]), batch_first(mat2, *flags[5:])
    if first.shape[0] != second.shape[0]:
        raise ArgumentError("mat2", f"hold {first.shape[0]} matrices like mat1", f"shape {list(mat2.shape)}")
    rows, _, columns = product_size(first, second, *flags[:4])
    return first, second, (first.shape[0], rows, columns)


def strided_batched_meta(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    return mat1.new_empty(_check_batches(mat1, mat2, out_dtype, *flags)[2], dtype=out_dtype)


def strided_batched(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    first, second, _ = _check_batches(mat1, mat2, out_dtype, *flags)
    return widened_matmul(*logical_pair(first, second, *flags[:4]), out_dtype)


def batched_meta(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    shape = _check_batches(mat1, mat2, out_dtype, *flags)[2]
    return mat1.new_empty(shape[1:] if shape[0] == 1 else shape, dtype=out_dtype)


def batched(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    first, second, shape = _check_batches(mat1, mat2, out_dtype, *flags)
    if shape[0] == 1:
        first, second = first[0], second[0]
    return widened_matmul(*logical_pair(first, second, *flags), out_dtype)
