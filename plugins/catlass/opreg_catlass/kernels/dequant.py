"""int8 matmuls whose exact product is scaled in float32: dense and grouped."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_ascend.scales import unpacked_scale
from opreg_catlass.kernels import groups
from opreg_catlass.kernels.operands import FLOATS, expect_matrices, logical_pair, product_size
from opreg_core import ArgumentError
from opreg_core.maths.checks import expect_choice, expect_device, expect_dtype, expect_rank, expect_shape
from opreg_core.maths.matmul import int8_matmul
from opreg_core.maths.quantise import scaled_product


def expect_packed_scale(name: str, scale: Tensor, columns: int, device: torch.device) -> None:
    expect_shape(name, scale, (columns,))
    expect_dtype(name, scale, torch.int64, torch.uint64)
    expect_device(device, **{name: scale})


def _check_dtypes(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, group_list: Tensor | None = None
) -> None:
    expect_dtype("mat1", mat1, torch.int8)
    expect_dtype("mat2", mat2, torch.int8)
    expect_choice("outDType", out_dtype, FLOATS)
    if group_list is not None:
        expect_dtype("groupList", group_list, torch.int32, torch.int64)


def _check_scale(name: str, scale: Tensor, mat1: Tensor, count: int, meaning: str) -> None:
    expect_dtype(name, scale, *FLOATS)
    expect_device(mat1.device, **{name: scale})
    if scale.numel() != count:
        raise ArgumentError(name, f"have {meaning} = {count} elements", f"shape {list(scale.shape)}")


class Dense:
    """The dense ops, which differ in what they call the scale of the rows."""

    def __init__(self, token_name: str) -> None:
        self.token_name = token_name

    def check(
        self,
        mat1: Tensor,
        mat2: Tensor,
        scale: Tensor,
        token_scale: Tensor,
        out_dtype: torch.dtype,
        *flags: bool,
    ) -> tuple[int, int]:
        expect_matrices(mat1, mat2)
        _check_dtypes(mat1, mat2, out_dtype)
        rows, _, columns = product_size(mat1, mat2, *flags)
        _check_scale("scale", scale, mat1, columns, "N")
        _check_scale(self.token_name, token_scale, mat1, rows, "M")
        return rows, columns

    def meta(self, *args: Any) -> Any:
        return args[0].new_empty(self.check(*args), dtype=args[4])

    def kernel(
        self,
        mat1: Tensor,
        mat2: Tensor,
        scale: Tensor,
        token_scale: Tensor,
        out_dtype: torch.dtype,
        *flags: bool,
    ) -> Tensor:
        self.check(mat1, mat2, scale, token_scale, out_dtype, *flags)
        return scaled_product(*logical_pair(mat1, mat2, *flags), scale, token_scale).to(out_dtype)


DENSE = Dense("perTokenScale")
DENSE_TLA = Dense("per_token_scale")


def slice_m_meta(
    mat1: Tensor,
    mat2: Tensor,
    group_list: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    *flags: bool,
) -> Tensor:
    _check_dtypes(mat1, mat2, out_dtype, group_list)
    count, rows, columns = groups.check_m_split(mat1, mat2, group_list, *flags)
    _check_group_scale("scale", scale, mat1, count, columns, "N")
    expect_rank("perTokenScale", token_scale, 1)
    _check_scale("perTokenScale", token_scale, mat1, rows, "M")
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
    _check_dtypes(mat1, mat2, out_dtype, group_list)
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
    _check_scale(name, scale, mat1, count * size, f"G * {axis}")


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
    _check_dtypes(mat1, mat2, out_dtype, group_list)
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
