"""Quantising with given scales, dequantising, and packing."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from opreg_ascend.dtypes import E2M1, FP8, HIFLOAT8, read_type, storage_dtype, type_name
from opreg_ascend.formats import keep_nz
from opreg_ascend.scales import decode, encode, pack_scale
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_choice, expect_dtype, expect_rank
from opreg_core.dtypes import dtype_name
from opreg_core.maths import mx
from opreg_core.maths.groups import group_edges
from opreg_core.maths.quantise import pack_int4_words
from opreg_npu.quant.results import BYTE_KINDS, affine, empty_result, spread, stored

_CARRIED = {"int8": "int8", "uint8": HIFLOAT8, "int32": "int4"} | {kind: kind for kind in FP8}
_ONE_FRACTION_BIT = -(1 << 22)
_QINT32 = 14


def _quantize_terms(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int, div_mode: bool
) -> tuple[str, Tensor, Tensor | None]:
    expect_dtype("input", input, *FLOATS)
    if div_mode:
        kind = read_type("dtype", dtype, (*BYTE_KINDS, "uint8", "int32"))
    else:
        if axis < -2:
            raise ArgumentError("axis", "not be below -2 when div_mode is False", axis)
        packs = type_name(dtype) == "int32" and dtype != _QINT32
        kind = "int4" if packs else read_type("dtype", dtype, (*BYTE_KINDS, "int4"))
        axis = -2 if axis == -2 else -1
    offsets = None if zero_points is None else spread("zero_points", zero_points, input.shape, axis)
    return kind, spread("scales", scales, input.shape, axis), offsets


def npu_quantize_meta(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int, div_mode: bool
) -> Tensor:
    return empty_result("input", input, _quantize_terms(input, scales, zero_points, dtype, axis, div_mode)[0])


def npu_quantize(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int, div_mode: bool
) -> Tensor:
    kind, scale, offset = _quantize_terms(input, scales, zero_points, dtype, axis, div_mode)
    out = empty_result("input", input, kind)
    out.copy_(stored(encode(affine(input.float(), scale, offset, divide=div_mode), kind), kind))
    return keep_nz(input, out) if kind == "int4" else out


def npu_anti_quant_meta(
    x: Tensor, scale: Tensor, *, offset: Tensor | None, dst_dtype: int | None, src_dtype: int | None
) -> Tensor:
    expect_dtype("x", x, *map(storage_dtype, _CARRIED))
    kind = _CARRIED[dtype_name(x)]
    read_type("src_dtype", src_dtype, [kind], kind)
    if dst_dtype is not None and type_name(dst_dtype) is None:
        expected = "be a known type (Input dst_type must be valid, but got UNKNOWN_SCALAR)"
        raise ArgumentError("dst_dtype", expected, dst_dtype)
    dtype = storage_dtype(read_type("dst_dtype", dst_dtype, ("float16", "bfloat16", "float32"), "float16"))
    shape = list(x.shape)
    if kind == "int4":
        shape = [*shape[:-1], 8 * shape[-1]] if shape else [8]
    spread("scale", scale, shape)
    if offset is not None:
        spread("offset", offset, shape)
    return x.new_empty(shape, dtype=dtype)


def npu_anti_quant(
    x: Tensor, scale: Tensor, *, offset: Tensor | None, dst_dtype: int | None, src_dtype: int | None
) -> Tensor:
    out = npu_anti_quant_meta(x, scale, offset=offset, dst_dtype=dst_dtype, src_dtype=src_dtype)
    values = decode(torch.atleast_1d(x), _CARRIED[dtype_name(x)]).float().reshape(out.shape)
    if offset is not None:
        values += spread("offset", offset, out.shape)
    return out.copy_(values.mul_(spread("scale", scale, out.shape)))


def npu_trans_quant_param_meta(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> Tensor:
    expect_choice("round_mode", round_mode, (0, 1, None))
    expect_dtype("scale", scale, torch.float32)
    if offset is None:
        return scale.new_empty(scale.shape, dtype=torch.int64)
    expect_dtype("offset", offset, torch.float32)
    pairs = zip(reversed(scale.shape), reversed(offset.shape), strict=False)
    if any(one != other and one != 1 and other != 1 for one, other in pairs):
        raise ArgumentError("offset", f"broadcast with scale's shape {list(scale.shape)}", list(offset.shape))
    return scale.new_empty(torch.broadcast_tensors(scale, offset)[0].shape, dtype=torch.int64)


def npu_trans_quant_param(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> Tensor:
    out = npu_trans_quant_param_meta(scale, offset, round_mode)
    return out.copy_(pack_scale(scale, offset, nearest=round_mode == 1))


def npu_convert_weight_to_int4pack_meta(weight: Tensor, inner_k_tiles: int) -> Tensor:
    expect_rank("weight", weight, 2, 3)
    expect_dtype("weight", weight, torch.int32, torch.float32)
    if weight.numel() == 0 or not weight.is_contiguous():
        got = f"shape {list(weight.shape)} with strides {list(weight.stride())}"
        raise ArgumentError("weight", "be contiguous and not empty", got)
    return weight.new_empty(empty_result("weight", weight, "int4").shape)


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int) -> Tensor:
    npu_convert_weight_to_int4pack_meta(weight, inner_k_tiles)
    codes = weight
    if weight.dtype is torch.float32:
        cut = (weight.view(torch.int32) & _ONE_FRACTION_BIT).view(torch.float32)
        codes = encode(cut, E2M1).masked_fill_(mx.round_to_fp4_(cut.clone()) != cut, 0)
    return keep_nz(weight, pack_int4_words(codes).view(weight.dtype))


def npu_quant_max_meta(
    x: Tensor, scale: Tensor, *, round_mode: str, dst_dtype: int, group_list: Tensor | None
) -> tuple[Tensor, Tensor]:
    expect_dtype("x", x, *FLOATS)
    expect_choice("round_mode", round_mode, ("rint", "round", "hybrid"))
    groups = 1
    if group_list is not None:
        expect("group_list", group_list, ["groups"], *INDICES)
        groups = torch.sym_max(group_list.shape[0], 1)
        if x.dim() == 0:
            raise ArgumentError("x", "have an axis for group_list to cut", [])
    expect("scale", scale, [1 if scale.numel() == 1 else groups], torch.float32)
    return empty_result("x", x, read_type("dst_dtype", dst_dtype, (*FP8, HIFLOAT8))), x.new_empty(groups)


def npu_quant_max(
    x: Tensor, scale: Tensor, *, round_mode: str, dst_dtype: int, group_list: Tensor | None
) -> tuple[Tensor, Tensor]:
    y, largest = npu_quant_max_meta(
        x, scale, round_mode=round_mode, dst_dtype=dst_dtype, group_list=group_list
    )
    kind = read_type("dst_dtype", dst_dtype, (*FP8, HIFLOAT8))
    # The meta lets "hybrid" pass, since a device has it. Its rule is not published.
    expect_choice("round_mode", round_mode, ["round" if kind == HIFLOAT8 else "rint"])
    rows, codes = torch.atleast_1d(x), torch.atleast_1d(y)
    edges = [0, rows.shape[0]]
    if group_list is not None and group_list.shape[0] > 1:
        edges = group_edges("group_list", group_list, rows.shape[0], "x.shape[0]", running=True)
    codes.view(torch.uint8)[edges[-1] :] = 0
    scales = scale.expand(largest.shape)
    for group, (start, stop) in enumerate(pairwise(edges)):
        codes[start:stop] = encode(rows[start:stop].float() * scales[group], kind)
        largest[group] = mx.peaks(rows[start:stop].flatten())[0]
    return y, largest
