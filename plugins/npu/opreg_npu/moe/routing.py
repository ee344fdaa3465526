"""`npu_moe_init_routing_v2`: rows in expert order, with a range of experts, a capacity and quantising."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_ascend import scales
from opreg_ascend.dtypes import E2M1, E4M3, E5M2, E8M0, storage_dtype, type_name
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_absent,
    expect_choice,
    expect_dtype,
    expect_rank,
    expect_shape,
    expect_single,
    required,
)
from opreg_core.maths import mx
from opreg_core.maths.quantise import pack_nibbles
from opreg_npu.moe.rows import by_expert, expect_label, inverse, take

_MOVED, _STATIC = -1, 0
# Each quant_mode's element type.
_DYNAMIC = {1: "int8", 13: "int4"}
_MX = {2: E5M2, 3: E4M3, 16: E5M2, 17: E4M3, 9: E2M1}
_KINDS = {_STATIC: "int8", **_DYNAMIC, **_MX}
_LEAST_PEAK = {16: 1e-4, 17: 1e-4}
_PACKED = ("int4", E2M1)

Results = tuple[Tensor, Tensor, Tensor, Tensor]


def _expert_range(call: Any) -> tuple[int, int]:
    given = list(call.active_expert_range)
    if given and (len(given) != 2 or not 0 <= given[0] < given[1]):
        raise ArgumentError("active_expert_range", "be [start, end] with 0 <= start < end", given)
    if call.expert_num < 1 and (not given or call.drop_pad_mode or call.expert_tokens_num_type == 2):
        raise ArgumentError("expert_num", "be positive", call.expert_num)
    return (given[0], given[1]) if given else (0, call.expert_num)


def _expect_capacity(call: Any, first: int, end: int) -> None:
    if call.expert_capacity < 1:
        raise ArgumentError("expert_capacity", "be positive with drop_pad_mode=1", call.expert_capacity)
    if (first, end) != (0, call.expert_num):
        raise ArgumentError("active_expert_range", "hold every expert with drop_pad_mode=1", [first, end])
    for name, choices in (("row_idx_type", (0,)), ("quant_mode", (_MOVED, _STATIC, 1))):
        expect_choice(f"{name}, with drop_pad_mode=1,", getattr(call, name), choices)


def _expect_scales(call: Any, experts: int) -> None:
    mode, scale, (tokens, width) = call.quant_mode, call.scale, call.x.shape
    if mode == _STATIC:
        for name in ("scale", "offset"):
            expect_single(name, required(name, getattr(call, name), "with quant_mode=0"), *FLOATS)
        return
    expect_absent("unless quant_mode is 0", offset=call.offset)
    if scale is None or mode in _MX:
        return
    if mode != _MOVED:
        expect("scale", scale, ("1 or experts", width), *FLOATS)
        if scale.shape[0] not in (1, experts):
            raise ArgumentError(
                "scale", f"have 1 row, or one for each of the {experts} experts", scale.shape[0]
            )
    elif scale.dim() == 3 and scale.element_size() == 1:
        expect_shape("scale", scale, (tokens, "blocks / 2", 2))
    else:
        expect("scale", scale, (tokens,), *FLOATS)


def init_routing_v2_meta(call: Any) -> Results:
    x, mode = call.x, call.quant_mode
    expect_rank("x", x, 2)
    tokens, width = x.shape
    expect("expert_idx", call.expert_idx, (tokens, "K"), *INDICES)
    expect_choice("quant_mode", mode, (_MOVED, *_KINDS))
    expect_choice("drop_pad_mode", call.drop_pad_mode, (0, 1))
    expect_choice("row_idx_type", call.row_idx_type, (0, 1))
    expect_choice("expert_tokens_num_type", call.expert_tokens_num_type, (0, 1, 2))
    expect_label("x_dtype", call.x_dtype)
    if mode == 1 and type_name(call.x_dtype) == "int4":
        raise ArgumentError("x_dtype", "not be int4 with quant_mode=1; use quant_mode=13", call.x_dtype)
    first, end = _expert_range(call)
    if tokens != 0:
        _expect_scales(call, end - first)
    routes = call.expert_idx.numel()
    count = routes if call.active_num <= 0 else torch.sym_min(call.active_num, routes)
    leading = (count,)
    if call.drop_pad_mode:
        _expect_capacity(call, first, end)
        leading, count = (end, call.expert_capacity), end * call.expert_capacity  # type: ignore[assignment]

    kind = _KINDS.get(mode)
    if kind is not None:
        expect_dtype("x", x, *FLOATS)
    if kind in _PACKED and width % 2 != 0:
        raise ArgumentError("x", "have an even width, since two results share a byte", width)
    dtype = x.dtype if kind is None else storage_dtype(kind)
    if mode in _MX:
        pairs = mx.cdiv(width, 2 * mx.BLOCK)
        row_scales = (
            x.new_empty((count, pairs, 2), dtype=torch.uint8)
            if kind == E2M1
            else x.new_empty((count, 2 * pairs), dtype=storage_dtype(E8M0))
        )
    elif mode == _MOVED and call.scale is not None and call.scale.dim() == 3:
        row_scales = x.new_empty((count, *call.scale.shape[1:]), dtype=torch.uint8)
    else:
        row_scales = x.new_empty(count, dtype=torch.float32)
    return (
        x.new_empty((*leading, width // 2 if kind in _PACKED else width), dtype=dtype),
        x.new_empty(routes, dtype=torch.int32),
        x.new_empty(
            (call.expert_num, 2) if call.expert_tokens_num_type == 2 else end - first, dtype=torch.int64
        ),
        row_scales,
    )


def init_routing_v2(call: Any) -> Results:
    like_rows, _, _, like_scales = init_routing_v2_meta(call)
    first, end = _expert_range(call)
    ids = call.expert_idx.flatten().long()
    kept = (ids >= first) & (ids < end)
    # Those past the range sort behind it by themselves, and those before it go last.
    order = by_expert(ids.masked_fill(ids < first, torch.iinfo(torch.int64).max))
    place = inverse(order)
    local = (ids - first).where(kept, 0)
    counts = ids.new_zeros(end - first).index_add_(0, local, kept.long())

    if call.drop_pad_mode:
        capacity, starts = call.expert_capacity, counts.cumsum(0) - counts
        seats, rank = torch.arange(capacity, device=ids.device), place - starts[local]
        filled = (seats < counts.unsqueeze(1)).flatten()
        sources = take(order, (starts.unsqueeze(1) + seats).flatten(), filled)
        indices = (local * capacity + rank).where(kept & (rank < capacity), -1)
    else:
        sources = order[: like_rows.shape[0]]
        filled = kept[sources]
        indices = order if call.row_idx_type else place.where(kept, -1)

    if ids.numel() == 0:
        rows, row_scales = (_cleared(like) for like in (like_rows, like_scales))
    else:
        rows, row_scales = _rows(call, sources // call.expert_idx.shape[1], local[sources], filled)
    row_scales = _cleared(like_scales) if row_scales is None else row_scales.view(like_scales.dtype)
    return (
        rows.view(like_rows.shape),
        indices.int(),
        _tally(call, counts, first),
        row_scales.view(like_scales.shape),
    )


def _rows(call: Any, tokens: Tensor, experts: Tensor, filled: Tensor) -> tuple[Tensor, Any]:
    mode, scale = call.quant_mode, call.scale
    rows = take(call.x, tokens, filled)
    if mode == _MOVED:
        return rows, None if scale is None else take(
            scale if scale.dim() == 3 else scale.float(), tokens, filled
        )
    kind, values = _KINDS[mode], rows.float()
    if mode == _STATIC:
        codes = scales.encode(values * scale.float().reshape(()) + call.offset.float().reshape(()), kind)
        return codes.masked_fill_(~filled.unsqueeze(1), 0), None
    if mode in _DYNAMIC:
        if scale is not None:
            values = values * (scale if scale.shape[0] == 1 else take(scale, experts, filled))
        codes, row_scales = scales.dynamic_quantize(values, kind)
    else:
        rule = None if kind == E2M1 else partial(_scale_bytes, scales.QMAX[kind], _LEAST_PEAK.get(mode, 0))
        codes, row_scales = scales.mx_quantize(values, kind, scale_bytes=rule)
        row_scales.masked_fill_(~filled.view(-1, 1, 1), 0)
    return pack_nibbles(codes) if kind in _PACKED else codes, row_scales


def _scale_bytes(largest: float, least: float, peaks: Tensor) -> Tensor:
    """The scales under which nothing saturates, from peaks that are cut to bfloat16."""
    peaks = (peaks.view(torch.int32) & -0x10000).view(torch.float32).clamp(min=least)
    return mx.ceiling_scales(peaks, largest).clamp(min=1).masked_fill(peaks == 0, 0)


def _tally(call: Any, counts: Tensor, first: int) -> Tensor:
    if call.expert_tokens_num_type != 2:
        return counts if call.expert_tokens_num_type == 1 else counts.cumsum(0)
    busy_first = by_expert((counts == 0).int())[: call.expert_num]
    pairs = counts.new_zeros(call.expert_num, 2)
    sizes = counts[busy_first]
    pairs[: len(sizes)] = torch.stack(((busy_first + first).where(sizes > 0, 0), sizes), 1)
    return pairs


def _cleared(tensor: Tensor) -> Tensor:
    return (
        tensor.view(torch.uint8).zero_().view(tensor.dtype) if tensor.element_size() == 1 else tensor.zero_()
    )
