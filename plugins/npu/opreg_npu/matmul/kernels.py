"""The portable kernels and metas of the quantised and transposed matmuls."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_ascend.dtypes import read_type, storage_dtype
from opreg_ascend.scales import pack_scale, packed_offset, packed_scale
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_absent,
    expect_choice,
    expect_dtype,
    expect_rank,
)
from opreg_core.maths.matmul import widened_matmul
from opreg_npu.matmul import modes
from opreg_npu.matmul.blocks import PACKED, block_size, channel_terms
from opreg_npu.matmul.modes import Compute, Names, Product
from opreg_npu.matmul.operands import (
    FLOAT_KINDS,
    INTEGER_KINDS,
    expect_scale_type,
    is_e8m0,
    left_operand,
    right_operand,
)

RESULT_KINDS = ("int8", "int32", *FLOAT_KINDS)
_INT4_GROUP = 256
_PERMUTATIONS = {"perm_x1": ([0, 1, 2], [1, 0, 2]), "perm_x2": ([0, 1, 2], [0, 2, 1]), "perm_y": ([1, 0, 2],)}


def _quant_matmul(call: Any) -> tuple[Product, Compute]:
    x = left_operand("x1", call.x1, call.x1_dtype)
    weight = right_operand("x2", call.x2, x, call.x2_dtype)
    scale, offset, tokens = call.scale, call.offset, call.pertoken_scale
    expect_scale_type("scale_dtype", call.scale_dtype, scale)
    expect_scale_type("pertoken_scale_dtype", call.pertoken_scale_dtype, tokens)
    sizes = call.group_sizes or [0, 0, 0]
    if len(sizes) != 3 or not all(0 <= size <= 65535 for size in sizes):
        raise ArgumentError("group_sizes", "be 3 values from 0 to 65535", sizes)
    dtype = storage_dtype(read_type("output_dtype", call.output_dtype, RESULT_KINDS, "int8"))
    product = Product(x, weight, dtype, Names(), scale, offset, call.bias, tokens, sizes)
    if is_e8m0(scale) or is_e8m0(tokens):
        return product, modes.mx(product)
    if weight.kind == "int4" and x.kind == "int8":
        expect_absent("for int8 times int4", bias=call.bias)
        corrected = product._replace(names=Names(bias="offset"), offset=None, bias=offset)
        return product, modes.w4a8(_in_int4_groups(corrected, scale))
    if weight.kind == x.kind == "int4" and offset is not None and offset.dim() == 2:
        return product, modes.w4a4(_in_int4_groups(product, scale))
    if tokens is not None and tokens.dim() >= 2 and scale.dim() >= 2:
        return product, modes.tiles(product)
    if 0 < sizes[2] < x.columns:
        raise ArgumentError("group_sizes", "not split K unless both scales have blocks", sizes)
    keeps_bits = dtype is torch.bfloat16 and x.kind in INTEGER_KINDS and call.x1_dtype is None
    if scale.dtype is torch.float32 and tokens is None and dtype is not torch.int32 and not keeps_bits:
        product = product._replace(scale=_packed("", scale, offset, weight.columns), offset=None)
    return product, modes.channels(product)


def _in_int4_groups(product: Product, scale: Tensor) -> Product:
    rows, columns, size = product.sizes
    if rows > 1 or columns > 1:
        raise ArgumentError("group_sizes", "group only K for an int4 weight", list(product.sizes))
    groups = scale.shape[-2] if scale.dim() > 1 else 1
    return product._replace(sizes=(0, 0, block_size("scale", product.weight.rows, groups, size, _INT4_GROUP)))


def _packed(prefix: str, scale: Tensor, offset: Tensor | None, columns: int) -> Tensor:
    """A scale per channel, packed with its offset unless it is packed already."""
    expect_dtype(f"{prefix}scale", scale, torch.float32, *PACKED)
    scale = channel_terms(f"{prefix}scale", scale, columns)
    offset = None if offset is None else channel_terms(f"{prefix}offset", offset, columns)
    return scale if scale.dtype in PACKED else pack_scale(scale, offset)


def _requantised(values: Tensor, packed: Tensor) -> Tensor:
    return modes.to_int8(values * packed_scale(packed), packed_offset(packed))


def npu_quant_matmul_meta(call: Any) -> Tensor:
    product, _ = _quant_matmul(call)
    return product.x.stored.new_empty(product.shape, dtype=product.dtype)


def npu_quant_matmul(call: Any) -> Tensor:
    product, compute = _quant_matmul(call)
    return compute().to(product.dtype)


def _weight_quant(call: Any) -> tuple[Product, Compute, Tensor | None]:
    expect_dtype("x", call.x, *FLOATS)
    expect_choice("inner_precise", call.inner_precise, (0, 1))
    x = left_operand("x", call.x)
    weight = right_operand("weight", call.weight, x, call.weight_dtype)
    size = call.antiquant_group_size
    if size and (size % 32 or not 32 <= size < x.columns):
        raise ArgumentError("antiquant_group_size", f"be 0, or a multiple of 32 below K = {x.columns}", size)
    scale, offset = call.antiquant_scale, call.antiquant_offset
    if not size and not is_e8m0(scale):
        scale = channel_terms("antiquant_scale", scale, weight.columns)
        offset = None if offset is None else channel_terms("antiquant_offset", offset, weight.columns)
    names = Names("antiquant_scale", "antiquant_offset")
    product = Product(x, weight, call.x.dtype, names, scale, offset, call.bias, sizes=(0, 0, size))
    if call.quant_scale is None:
        expect_absent("without quant_scale", quant_offset=call.quant_offset)
        return product, modes.weight_only(product), None
    packed = _packed("quant_", call.quant_scale, call.quant_offset, weight.columns)
    return product._replace(dtype=torch.int8), modes.weight_only(product), packed


def npu_weight_quant_batchmatmul_meta(call: Any) -> Tensor:
    product, _, _ = _weight_quant(call)
    return product.x.stored.new_empty(product.shape, dtype=product.dtype)


def npu_weight_quant_batchmatmul(call: Any) -> Tensor:
    product, compute, packed = _weight_quant(call)
    return compute().to(product.dtype) if packed is None else _requantised(compute(), packed)


def _transposed(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The operands as `[B, M, K]` and `[B, K, N]`, and an empty result."""
    for name, orders in _PERMUTATIONS.items():
        if (order := getattr(call, name)) is not None and list(order) not in orders:
            raise ArgumentError(name, f"change: {name} should be {' or '.join(map(str, orders))}", order)
    expect_absent("(the bias is not supported in TransposeBatchMatMul)", bias=call.bias)
    expect_rank("input", call.input, 3)
    expect_rank("weight", call.weight, 3)
    expect_dtype("input", call.input, *FLOATS)
    x, weight = call.input.permute(call.perm_x1 or [0, 1, 2]), call.weight.permute(call.perm_x2 or [0, 1, 2])
    batch, rows, depth = x.shape
    expect("weight, after perm_x2,", weight, [batch, depth, "N"], x.dtype)
    width = batch * weight.shape[2]
    parts = 1 if call.batch_split_factor is None else call.batch_split_factor
    if parts < 1 or batch % parts:
        raise ArgumentError("batch_split_factor", f"divide B = {batch}", parts)
    if parts > 1:
        expect_absent("with a batch_split_factor above 1", scale=call.scale)
        return x, weight, x.new_empty(parts, rows, width // parts)
    if call.scale is None:
        return x, weight, x.new_empty(rows, batch, weight.shape[2])
    expect("scale", call.scale, [width], *PACKED)
    return x, weight, x.new_empty(rows, 1, width, dtype=torch.int8)


def npu_transpose_batchmatmul_meta(call: Any) -> Tensor:
    return _transposed(call)[2]


def npu_transpose_batchmatmul(call: Any) -> Tensor:
    x, weight, out = _transposed(call)
    by_token = widened_matmul(x, weight, x.dtype if call.scale is None else torch.float32).transpose(0, 1)
    if call.scale is not None:
        return out.copy_(_requantised(by_token.reshape(out.shape), call.scale))
    if (call.batch_split_factor or 1) == 1:
        return out.copy_(by_token)
    return out.copy_(by_token.reshape(out.shape[1], out.shape[0], out.shape[2]).transpose(0, 1))
