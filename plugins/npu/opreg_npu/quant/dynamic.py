"""Quantising with scales that come from the values: by row, by MX block and by tile."""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.dtypes import DTYPE_CODES, E1M2, E2M1, FP4, FP8, HIFLOAT8, read_type
from opreg_ascend.scales import QMAX, dynamic_quantize, encode, encode_scaled, mx_quantize
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_absent,
    expect_choice,
    expect_dtype,
    expect_rank,
    required,
)
from opreg_core.maths import mx
from opreg_core.maths.groups import group_edges
from opreg_core.maths.quantise import pack_nibbles
from opreg_npu.quant.results import BYTE_KINDS, empty_result, group_of_rows, stored

_RANGES = {"int8": 255, "int4": 15}


def _row_kind(call: Any) -> str:
    if call.dst_type == DTYPE_CODES["int4"]:
        raise ArgumentError("dst_type", "be torch.quint4x2 for int4", call.dst_type)
    return read_type("dst_type", call.dst_type, (*BYTE_KINDS, "int4"), "int8")


def symmetric_meta(call: Any) -> tuple[Tensor, Tensor]:
    x, smooth, mode = call.input, call.smooth_scales, call.quant_mode
    expect_dtype("input", x, *FLOATS)
    expect_choice("quant_mode", mode, ("pertoken", "perchannel", "pertensor"))
    if x.dim() < 2:
        raise ArgumentError("input", "have at least 2 dimensions", f"shape {list(x.shape)}")
    *batch, rows, width = x.shape
    if mode == "perchannel":
        expect_absent("with quant_mode 'perchannel'", group_index=call.group_index)
    if call.group_index is not None:
        expect("group_index", call.group_index, ["groups"], *INDICES)
        smooth = required("smooth_scales", smooth, "with group_index")
        expect("smooth_scales", smooth, [call.group_index.shape[0], width], *FLOATS)
    elif smooth is not None:
        expect("smooth_scales", smooth, [rows if mode == "perchannel" else width], *FLOATS)
    shape = [1] if mode == "pertensor" else [*batch, width if mode == "perchannel" else rows]
    return empty_result("input", x, _row_kind(call)), x.new_empty(shape, dtype=torch.float32)


def _lines(call: Any) -> Tensor:
    """The smoothed input in float32, arranged so that each row gets one scale."""
    values: Tensor = call.input.float()
    if call.quant_mode == "perchannel":
        values = values.mT
    if call.group_index is not None:
        rows = prod(values.shape[:-1])
        edges = group_edges("group_index", call.group_index, rows, "the number of rows", running=True)
        if edges[-1] != rows:
            raise ArgumentError("group_index", f"end at the number of rows, {rows}", edges[-1])
        values = values * call.smooth_scales[group_of_rows(edges, values.device)].reshape(values.shape)
    elif call.smooth_scales is not None:
        values = values * call.smooth_scales
    return values.reshape(1, values.numel()) if call.quant_mode == "pertensor" else values


def _like_input(call: Any, encoded: Tensor, kind: str) -> Tensor:
    return stored(encoded.mT if call.quant_mode == "perchannel" else encoded.reshape(call.input.shape), kind)


def symmetric(call: Any) -> tuple[Tensor, Tensor]:
    symmetric_meta(call)
    kind = _row_kind(call)
    encoded, scale = dynamic_quantize(_lines(call), kind)
    return _like_input(call, encoded, kind), scale


def asymmetric_meta(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    y, scale = symmetric_meta(call)
    return y, scale, torch.empty_like(scale)


def asymmetric(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    symmetric_meta(call)
    kind, values = _row_kind(call), _lines(call).contiguous()
    low, high = values.aminmax(dim=-1, keepdim=True) if values.shape[-1] else (mx.peaks(values),) * 2
    scale = ((high - low) / _RANGES.get(kind, 2 * QMAX[kind])).clamp_(min=1e-12)
    offset = QMAX[kind] - high / scale
    y = _like_input(call, encode((values / scale).add_(offset), kind), kind)
    return y, scale.squeeze(-1), offset.squeeze(-1)


def _mx_kind(call: Any) -> str:
    kind = read_type("dst_type", call.dst_type, (*FP8, *FP4))
    if kind in FP4:
        expect_choice("dst_type", call.dst_type, (DTYPE_CODES[E2M1], DTYPE_CODES[E1M2]))
    return kind


def mx_quant_meta(call: Any) -> tuple[Tensor, Tensor]:
    x, kind, axis, size = call.input, _mx_kind(call), call.axis, call.block_size
    expect_dtype("input", x, *FLOATS)
    if not -x.dim() <= axis < x.dim():
        raise ArgumentError("axis", f"be in the range of an input of shape {list(x.shape)}", axis)
    if size % 32 or not 32 <= size <= 1024:
        raise ArgumentError("block_size", "be a multiple of 32 from 32 to 1024", size)
    expect_choice("round_mode", call.round_mode, ("rint", "round", "floor") if kind in FP4 else ["rint"])
    expect_choice("scale_alg", call.scale_alg or 0, [0] if kind in FP4 else (0, 1))
    if call.max_low_bound != 0 and not (call.scale_alg and call.max_low_bound > 0):
        raise ArgumentError("max_low_bound", "be 0, or positive with scale_alg 1", call.max_low_bound)
    shape = list(x.shape)
    shape[axis] = mx.cdiv(shape[axis], 2 * size)
    scales = x.new_empty(*shape, 2, dtype=torch.uint8)
    if kind in FP8:
        return empty_result("input", x, kind), scales
    if x.shape[-1] % 2:
        raise ArgumentError("input", "have an even last size for FP4", list(x.shape))
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2, dtype=torch.uint8), scales


def mx_quant(call: Any) -> tuple[Tensor, Tensor]:
    y, scales = mx_quant_meta(call)
    kind, axis = _mx_kind(call), call.axis % call.input.dim()

    def rounded_up(peaks: Tensor) -> Tensor:
        return mx.ceiling_scales(peaks.clamp(min=call.max_low_bound), QMAX[kind])

    elements, codes = mx_quantize(
        call.input.movedim(axis, -1),
        kind,
        block=call.block_size,
        rounding=call.round_mode,
        scale_bytes=rounded_up if call.scale_alg else None,
    )
    elements = elements.movedim(-1, axis)
    return y.copy_(pack_nibbles(elements) if kind in FP4 else elements), scales.copy_(codes.movedim(-2, axis))


def block_quant_meta(call: Any) -> tuple[Tensor, Tensor]:
    expect_rank("x", call.x, 2, 3)
    expect_dtype("x", call.x, *FLOATS)
    kind = read_type("dst_type", call.dst_type, BYTE_KINDS)
    expect_choice("round_mode", call.round_mode, ["round" if kind == HIFLOAT8 else "rint"])
    if not call.min_scale >= 0:
        raise ArgumentError("min_scale", "be 0 or positive", call.min_scale)
    for name in ("row_block_size", "col_block_size"):
        if getattr(call, name) < 1:
            raise ArgumentError(name, "be positive", getattr(call, name))
    *batch, rows, columns = call.x.shape
    tiles = mx.cdiv(rows, call.row_block_size), mx.cdiv(columns, call.col_block_size)
    return empty_result("x", call.x, kind), call.x.new_empty(*batch, *tiles, dtype=torch.float32)


def block_quant(call: Any) -> tuple[Tensor, Tensor]:
    y, scale = block_quant_meta(call)
    if y.numel() == 0:
        return y, scale
    kind, (rows, columns) = read_type("dst_type", call.dst_type, BYTE_KINDS), y.shape[-2:]
    height = min(call.row_block_size, rows)
    blocks = mx.split_blocks(call.x.float(), min(call.col_block_size, columns))
    scale.copy_(mx.split_blocks(mx.peaks(blocks).squeeze(-1).mT, height).amax(-1).mT / QMAX[kind])
    if call.min_scale > 0:
        scale.clamp_(max=min(1 / call.min_scale, torch.finfo(torch.float32).max))
    by_row = scale.repeat_interleave(height, -2)[..., :rows, :, None]
    return y.copy_(encode_scaled(blocks, by_row, kind).flatten(-2)[..., :columns]), scale
