"""`npu_dequant_swiglu_quant`: what comes between the two quantised matmuls of a feed-forward layer."""

from __future__ import annotations

from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.dtypes import read_type, storage_dtype
from opreg_ascend.scales import dynamic_quantize, encode
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_absent, expect_choice, expect_dtype
from opreg_core.maths.activations import clipped_swiglu, halves, swiglu
from opreg_core.maths.groups import group_edges
from opreg_npu.quant.results import BYTE_KINDS, affine, group_of_rows

_STATIC, _DYNAMIC = 0, 1
_PLAIN, _INTERLEAVED, _CLAMPED = 0, 1, 2


def _tables(call: Any) -> dict[str, Tensor]:
    """The terms that are given, each with a row for each group."""
    groups, width = 1 if call.group_index is None else call.group_index.shape[0], call.x.shape[-1]
    half = width // 2
    tables = {}
    for name, columns in (
        ("weight_scale", width),
        ("bias", width),
        ("quant_scale", half),
        ("quant_offset", half),
    ):
        if (terms := getattr(call, name)) is None:
            continue
        expect_dtype(name, terms, *FLOATS, *[torch.int32] * (name == "bias"))
        shape = list(terms.shape)
        if shape == [groups, columns] or (groups == 1 and shape == [columns]):
            tables[name] = terms.reshape(groups, columns)
        elif name.startswith("quant") and shape in ([groups], [groups, 1]):
            tables[name] = terms.reshape(groups, 1)
        else:
            raise ArgumentError(name, f"have shape [{groups}, {columns}], a row for each group", shape)
    return tables


def _kind(call: Any) -> str:
    return read_type("dst_type", call.dst_type, BYTE_KINDS, "int8")


def dequant_swiglu_quant_meta(call: Any) -> tuple[Tensor, Tensor]:
    x, by_row = call.x, call.activation_scale
    expect_dtype("x", x, torch.int32, *FLOATS)
    if x.dim() < 2 or x.shape[-1] % 2:
        raise ArgumentError("x", "have at least 2 dimensions and an even last size", f"shape {list(x.shape)}")
    expect_choice("quant_mode", call.quant_mode, (_STATIC, _DYNAMIC))
    expect_choice("swiglu_mode", call.swiglu_mode, (_PLAIN, _INTERLEAVED, _CLAMPED))
    expect_choice("round_mode", call.round_mode, (None, 0))
    expect_choice("activate_dim", call.activate_dim, (None, -1, x.dim() - 1))
    if not 0 < call.clamp_limit < inf:
        raise ArgumentError("clamp_limit", "be finite and positive", call.clamp_limit)
    if x.dtype is not torch.int32:
        expect_absent(
            "unless x is int32", weight_scale=call.weight_scale, activation_scale=by_row, bias=call.bias
        )
    if call.quant_mode == _DYNAMIC:
        expect_absent("with quant_mode 1", quant_offset=call.quant_offset)
    if call.group_index is not None:
        expect("group_index", call.group_index, ["groups"], *INDICES)
    if by_row is not None:
        expect_dtype("activation_scale", by_row, *FLOATS)
        if by_row.numel() != prod(x.shape[:-1]):
            expected = f"have a value for each of the {prod(x.shape[:-1])} rows of x"
            raise ArgumentError("activation_scale", expected, f"shape {list(by_row.shape)}")
    _tables(call)
    y = x.new_empty(*x.shape[:-1], x.shape[-1] // 2, dtype=storage_dtype(_kind(call)))
    return y, x.new_empty(x.shape[:-1], dtype=torch.float32)


def dequant_swiglu_quant(call: Any) -> tuple[Tensor, Tensor]:
    y, scale = dequant_swiglu_quant_meta(call)
    rows, terms = scale.numel(), _tables(call)
    if call.group_index is not None:
        edges = group_edges("group_index", call.group_index, rows, "the number of rows")
        rows, owners = edges[-1], group_of_rows(edges, y.device)
        terms = {name: table[owners] for name, table in terms.items()}
    gated = _swiglu(_dequantised(call, terms, rows), call)
    codes, scales = y.flatten(0, -2), scale.zero_().flatten()
    codes.view(torch.uint8)[rows:] = 0
    dynamic = call.quant_mode == _DYNAMIC
    values = affine(gated, terms.get("quant_scale"), terms.get("quant_offset"), divide=not dynamic)
    if dynamic:
        codes[:rows], scales[:rows] = dynamic_quantize(values, _kind(call))
    else:
        codes[:rows] = encode(values, _kind(call))
    return y, scale


def _dequantised(call: Any, terms: dict[str, Tensor], rows: int) -> Tensor:
    values, bias = call.x.flatten(0, -2)[:rows], terms.get("bias")
    if bias is not None and bias.dtype is torch.int32:
        values, bias = values.long() + bias, None
    by_row = None if call.activation_scale is None else call.activation_scale.flatten()[:rows, None]
    return affine(
        affine(values.float(), terms.get("weight_scale"), None, divide=False), by_row, bias, divide=False
    )


def _swiglu(values: Tensor, call: Any) -> Tensor:
    if call.swiglu_mode == _INTERLEAVED:
        gate, other = values[:, 0::2], values[:, 1::2]
    else:
        gate, other = halves(values) if call.activate_left else halves(values)[::-1]
    if call.swiglu_mode == _PLAIN:
        return swiglu(gate, other)
    return clipped_swiglu(gate, other, call.glu_alpha, call.clamp_limit, call.glu_bias)
