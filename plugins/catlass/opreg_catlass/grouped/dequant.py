"""Grouped int8 matmuls whose exact product is scaled in float32."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_ascend.scales import unpacked_scale
from opreg_catlass.grouped import groups
from opreg_catlass.quantised.dequant import check_dtypes, check_scale, expect_packed_scale
from opreg_core.authoring.checks import (
    expect_choice,
    expect_rank,
)
from opreg_core.maths.matmul import int8_matmul
from opreg_core.maths.quantise import scaled_product


def slice_m_meta(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    check_dtypes(mat1, mat2, out_dtype, group_list)
    count, rows, columns = groups.check_m_split(mat1, mat2, group_list, *flags)
    _check_group_scale("scale", scale, mat1, count, columns, "N")
    expect_rank("perTokenScale", token_scale, 1)
    check_scale("perTokenScale", token_scale, mat1, rows, "M")
    return mat1.new_empty(rows, columns, dtype=out_dtype)


def slice_m(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    out = slice_m_meta(mat1, mat2, group_list, scale, token_scale, out_dtype, *flags)
    scale = scale.reshape(mat2.shape[0], out.shape[1])
    for group, rows, a, b in groups.split_m(out, mat1, mat2, group_list, *flags):
        out[rows] = scaled_product(a, b, scale[group], token_scale[rows])
    return out


def slice_k_meta(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    check_dtypes(mat1, mat2, out_dtype, group_list)
    count, rows, columns = groups.check_k_split(mat1, mat2, group_list, *flags, packed=False)
    _check_group_scale("scale", scale, mat1, count, columns, "N")
    _check_group_scale("perTokenScale", token_scale, mat1, count, rows, "M")
    return mat1.new_empty(count, rows, columns, dtype=out_dtype)


def slice_k(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    out = slice_k_meta(mat1, mat2, group_list, scale, token_scale, out_dtype, *flags)
    count, rows, columns = out.shape
    scale, token_scale = scale.reshape(count, columns), token_scale.reshape(count, rows)
    for group, (a, b) in enumerate(groups.split_k(mat1, mat2, group_list, *flags[:2], packed=False)):
        out[group] = scaled_product(a, b, scale[group], token_scale[group])
    return out


def _check_group_scale(name: str, scale: Tensor, mat1: Tensor, count: int, size: int, axis: str) -> None:
    expect_rank(name, scale, 1, 2)
    check_scale(name, scale, mat1, count * size, f"G * {axis}")


def per_channel_meta(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    channel_scale: Tensor,
    tensor_scale: float,
    mode: int,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    check_dtypes(mat1, mat2, out_dtype, group_list)
    _, rows, columns = groups.check_m_split(mat1, mat2, group_list, *flags)
    expect_choice("quantMode", mode, (0, 1))
    if mode == 1:
        expect_packed_scale("perChannelScale", channel_scale, columns, mat1.device)
    return mat1.new_empty(rows, columns, dtype=out_dtype)


def per_channel(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    channel_scale: Tensor,
    tensor_scale: float,
    mode: int,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    out = per_channel_meta(mat1, mat2, group_list, channel_scale, tensor_scale, mode, out_dtype, *flags)
    scale = unpacked_scale(channel_scale) if mode == 1 else tensor_scale
    for _, rows, a, b in groups.split_m(out, mat1, mat2, group_list, *flags):
        out[rows] = int8_matmul(a, b, torch.float32).mul_(scale)
    return out
