"""Floating-point grouped matmuls, split along M or along K."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from opreg_catlass.dense.kernels import ACTIVATIONS
from opreg_catlass.grouped import groups
from opreg_catlass.operands import expect_floats
from opreg_core.authoring.checks import expect_dtype
from opreg_core.maths.matmul import widened_matmul


def _check_dtypes(mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype) -> None:
    expect_floats(mat1, mat2, out_dtype)
    expect_dtype("groupList", group_list, torch.int64)


def slice_m_meta(
    mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool
) -> Tensor:
    _check_dtypes(mat1, mat2, group_list, out_dtype)
    return mat1.new_empty(groups.check_m_split(mat1, mat2, group_list, *flags)[1:], dtype=out_dtype)


def slice_m(mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    out = slice_m_meta(mat1, mat2, group_list, out_dtype, *flags)
    for _, rows, a, b in groups.split_m(out, mat1, mat2, group_list, *flags):
        out[rows] = widened_matmul(a, b, out_dtype)
    return out


def slice_m_gelu(
    mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool
) -> Tensor:
    out = slice_m_meta(mat1, mat2, group_list, out_dtype, *flags)
    for _, rows, a, b in groups.split_m(out, mat1, mat2, group_list, *flags):
        out[rows] = ACTIVATIONS["gelu"](widened_matmul(a, b))
    return out


def slice_m_gelu_wrapper(op: Callable[..., Tensor], mat1: Tensor, mat2: Tensor, groupList: Tensor) -> Tensor:
    return op(mat1, mat2, groupList)


def slice_k_meta(
    mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool, packed: bool = False
) -> Tensor:
    _check_dtypes(mat1, mat2, group_list, out_dtype)
    return mat1.new_empty(
        groups.check_k_split(mat1, mat2, group_list, *flags, packed=packed), dtype=out_dtype
    )


def slice_k(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
    packed: bool = False,
    factor: float = 1.0,
) -> Tensor:
    out = slice_k_meta(mat1, mat2, group_list, out_dtype, *flags, packed=packed)
    for group, (a, b) in enumerate(groups.split_k(mat1, mat2, group_list, *flags[:2], packed=packed)):
        out[group] = widened_matmul(a, b, out_dtype) if factor == 1 else widened_matmul(a, b).mul_(factor)
    return out


def packed_k_meta(
    mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool
) -> Tensor:
    return slice_k_meta(mat1, mat2, group_list, out_dtype, *flags, packed=True)


def packed_k(mat1: Tensor, mat2: Tensor, group_list: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    return slice_k(mat1, mat2, group_list, out_dtype, *flags, packed=True)


def group_gemm_meta(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    out_dtype: torch.dtype,
    alpha: float,
    beta: float,
    *flags: bool,
) -> Tensor:
    return packed_k_meta(mat1, mat2, group_list, out_dtype, *flags)


def group_gemm(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    out_dtype: torch.dtype,
    alpha: float,
    beta: float,
    *flags: bool,
) -> Tensor:
    # The vendor's kernel has no addend: beta multiplies the product, which it keeps in the output.
    return slice_k(mat1, mat2, group_list, out_dtype, *flags, packed=True, factor=alpha + beta)
