"""Grouped MX matmuls: consecutive groups of rows, each multiplied by a weight of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from opreg_catlass.grouped.groups import clear_after
from opreg_catlass.mx.kernels import a8w4_size, operands, scaled_size
from opreg_catlass.mx.operands import expect_fp4, expect_fp8
from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect_device, expect_dtype, expect_rank, expect_shape
from opreg_core.maths.groups import group_edges
from opreg_core.maths.mx import BLOCK, FP8_EMAX, cdiv, encode_fp8, is_fp4, normalise_blocks
from opreg_core.maths.mx_matmul import MxMatrix, multiply_groups, slices

_SWIGLU_GROUPS = 1024
_SWIGLU_ELEMENTS = 1 << 19


def grouped_size(mat1: Tensor, mat2: Tensor, name: str, group_list: Tensor, *rest: Any) -> tuple[int, int]:
    """M and N. The rest are the two scales and the two transpose flags."""
    expect_rank("mat1", mat1, 2)
    expect_rank("mat2", mat2, 3)
    expect_shape(name, group_list, (mat2.shape[0],))
    return scaled_size(mat1, mat2, *rest)


def slice_m_meta(mat1: Tensor, mat2: Tensor, group_list: Tensor, *rest: Any) -> Tensor:
    (expect_fp4 if is_fp4(mat1) else expect_fp8)(mat1, mat2)
    expect_dtype("groupList", group_list, torch.int64, torch.int32)
    return mat1.new_empty(grouped_size(mat1, mat2, "groupList", group_list, *rest[:4]), dtype=torch.float32)


def slice_m(mat1: Tensor, mat2: Tensor, group_list: Tensor, *rest: Any) -> Tensor:
    out = slice_m_meta(mat1, mat2, group_list, *rest)
    edges = group_edges("groupList", group_list, len(out))
    return multiply_groups(*operands(mat1, mat2, *rest[:4]), edges, out)


def slice_m_on_npu(
    op: Callable[..., Tensor], mat1: Tensor, mat2: Tensor, group_list: Tensor, *rest: Any
) -> Tensor:
    """Also serves the a8w4 op, which has no flags after its scales."""
    trans_a = len(rest) > 2 and rest[2]
    used = group_edges("groupList", group_list, mat1.shape[1 if trans_a else 0])[-1]
    return clear_after(op(mat1, mat2, group_list.to(mat1.device, torch.int64), *rest), used)


def _a8w4_layout(mat1: Tensor, scale_b: Tensor) -> tuple[int, int, int, int]:
    """The shape of the weights' bytes: groups, blocks along K, N padded to 16, and a block's codes."""
    groups = scale_b.shape[0] if scale_b.dim() == 4 else 1
    return groups, cdiv(mat1.shape[1], BLOCK), cdiv(scale_b.shape[-3], 16) * 16, BLOCK // 2


def a8w4_meta(mat1: Tensor, mat2: Tensor, group_list: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    size = a8w4_size(mat1, scale_a, scale_b, 3, 4)
    groups, blocks, lines, block_bytes = layout = _a8w4_layout(mat1, scale_b)
    expect_dtype("groupList", group_list, torch.int64, torch.int32)
    expect_shape("groupList", group_list, (groups,))
    expect_dtype("mat2", mat2, torch.int8)
    expect_device(mat1.device, mat2=mat2)
    needed = groups * blocks * lines * block_bytes
    if mat2.numel() < needed:
        raise ArgumentError("mat2", f"have at least {needed} bytes, as {list(layout)}", mat2.numel())
    return mat1.new_empty(size, dtype=torch.float32)


def a8w4(mat1: Tensor, mat2: Tensor, group_list: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    out = a8w4_meta(mat1, mat2, group_list, scale_a, scale_b)
    edges = group_edges("groupList", group_list, len(out))
    layout = torch.Size(_a8w4_layout(mat1, scale_b))
    lines = mat2.flatten()[: layout.numel()].view(layout).transpose(1, 2)[:, : out.shape[1]].flatten(2)
    weights = MxMatrix.arranged(lines, scale_b, out.shape[1], mat1.shape[1])
    return multiply_groups(MxMatrix.of(mat1, scale_a), weights, edges, out)


def swiglu_meta(
    mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, group_list: Tensor, trans_b: bool
) -> list[Tensor]:
    expect_fp8(mat1, mat2)
    expect_dtype("group_list", group_list, torch.int64)
    rows, columns = grouped_size(mat1, mat2, "group_list", group_list, scale_a, scale_b, False, trans_b)
    if columns % 128 != 0:
        raise ArgumentError("mat2", "have an N that is a multiple of 128", f"N = {columns}")
    if mat2.shape[0] > _SWIGLU_GROUPS:
        raise ArgumentError("mat2", f"have at most {_SWIGLU_GROUPS} groups", mat2.shape[0])
    return [mat1.new_empty((rows, columns // 2)), scale_a.new_empty((rows, columns // (2 * BLOCK)))]


def swiglu(
    mat1: Tensor, mat2: Tensor, scale_a: Tensor, scale_b: Tensor, group_list: Tensor, trans_b: bool
) -> list[Tensor]:
    elements, scales = swiglu_meta(mat1, mat2, scale_a, scale_b, group_list, trans_b)
    rows, half = elements.shape
    edges = group_edges("group_list", group_list, rows)
    product = mat1.new_empty((rows, 2 * half), dtype=torch.float32)
    multiply_groups(*operands(mat1, mat2, scale_a, scale_b, False, trans_b), edges, product)
    for part in slices(0, rows, max(_SWIGLU_ELEMENTS // max(half, 1), 1)):
        gated = silu(product[part, :half]).mul_(product[part, half:]).bfloat16().float()
        blocks, codes = normalise_blocks(gated.unflatten(1, (half // BLOCK, BLOCK)), FP8_EMAX[mat1.dtype])
        elements[part] = encode_fp8(blocks.flatten(1), mat1.dtype)
        scales.view(torch.uint8)[part] = codes.flatten(1)
    return [elements, scales]


def swiglu_on_npu(op: Callable[..., list[Tensor]], *arguments: Any) -> list[Tensor]:
    mat1, *others, group_list, trans_b = arguments
    used = group_edges("group_list", group_list, len(mat1))[-1]
    return [clear_after(out, used) for out in op(mat1, *others, group_list.to(mat1.device), trans_b)]
