"""The grouped matmuls that go on to SwiGLU and quantise its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.dtypes import (
    DTYPE_CODES,
    E1M2,
    E2M1,
    E8M0,
    FP4,
    FP8,
    HIFLOAT8,
    read_type,
    storage_dtype,
    type_name,
)
from opreg_ascend.formats import is_nz
from opreg_ascend.scales import dynamic_quantize, mx_quantize
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect, expect_absent, expect_choice, expect_rank
from opreg_core.maths import nz
from opreg_core.maths.activations import halves, swiglu
from opreg_core.maths.mx_matmul import scale_shape
from opreg_core.maths.quantise import pack_nibbles
from opreg_npu.grouped_matmul.experts import Layer, mode_of
from opreg_npu.grouped_matmul.groups import COUNTS, ENDS, GroupList, by_expert
from opreg_npu.matmul import modes
from opreg_npu.matmul.modes import Names
from opreg_npu.matmul.operands import (
    FLOAT8_KINDS,
    FLOAT_KINDS,
    NARROW_KINDS,
    Operand,
    expect_scale_type,
    is_e8m0,
    left_operand,
    right_operand,
)

_PER_TOKEN, _MX = 0, 2


class _Gated:
    """A checked call, up to the float32 result of SwiGLU."""

    def __init__(
        self,
        call: Any,
        weights: Sequence[Tensor],
        scales: Sequence[Tensor],
        correction: tuple[str, Sequence[Tensor] | None],
        layout: int | None = ENDS,
        codes: tuple[int | None, int | None] = (None, None),
    ) -> None:
        expect_rank("x", call.x, 2)
        x = left_operand("x", call.x, codes[0])
        x.expect_kind("here", *NARROW_KINDS)
        for name, tensors in (("weight", weights), ("weight_scale", scales)):
            if not tensors or tensors[0].dim() == 0:
                raise ArgumentError(name, "hold a tensor with at least one axis", len(tensors))
        stacked = len(weights) == 1 and weights[0].dim() in (3, 5)
        self.experts = weights[0].shape[0] if stacked else len(weights)
        if self.experts == 0:
            raise ArgumentError("weight", "have at least one expert", list(weights[0].shape))
        self.groups = GroupList.checked(call.group_list, layout, ENDS, COUNTS)
        self.groups.expect_experts(self.experts)
        own_scales = by_expert("weight_scale", scales, self.experts, stacked=stacked)
        assert own_scales is not None
        self.code, self.columns = codes[1], _columns(own_scales[0])
        self.layer = Layer(
            weights[0] if stacked else weights,
            self._read,
            torch.float32,
            Names(scale="weight_scale", bias=correction[0], token_scale="x_scale"),
            scale=own_scales,
            bias=by_expert(*correction, self.experts, stacked=stacked),
        )
        self.whole = self.layer.check(x, call.x_scale)[0]
        if mode_of(self.whole) is not modes.w4a8:
            expect_absent("unless x is int8 and weight int4", **{correction[0]: correction[1] or None})
        rows, columns = self.whole.shape
        if columns % 2:
            raise ArgumentError("weight", "have an even N", columns)
        self.shape = (rows, columns // 2)

    def _read(self, tensor: Tensor, x: Operand) -> Operand:
        if tensor.dim() == 4:
            strips = tensor.flatten(1, 2)
            # A format cast that only tags its result leaves the elements in plain order.
            plain = type(tensor) is Tensor and tensor.is_cpu and is_nz(tensor)
            tensor = strips.reshape(strips.shape[1], -1) if plain else nz.untile(strips)
        weight = right_operand("weight", tensor, x, self.code)
        if self.columns is not None and self.columns < weight.columns:
            return weight._replace(columns=self.columns)
        return weight

    def compute(self, smooth_scale: Tensor | None = None) -> Tensor:
        groups = self.groups.filled(self.shape[0], self.experts)
        out = self.whole.x.stored.new_empty(self.whole.shape, dtype=torch.float32)
        gated = swiglu(*halves(self.layer.multiply(self.whole, groups, out)))
        if smooth_scale is not None:
            for expert, start, stop in groups:
                gated[start:stop].mul_(smooth_scale[expert])
        return gated

    def empty(self, kind: str) -> tuple[Tensor, Tensor]:
        x = self.whole.x.stored
        return x.new_empty(self.shape, dtype=storage_dtype(kind)), x.new_empty(
            self.shape[0], dtype=torch.float32
        )


def _columns(scale: Tensor) -> int | None:
    """N, where one expert's scale has a value for each column."""
    if is_e8m0(scale):
        return scale.shape[1] if scale.dim() > 1 else None
    by_column = scale.dim() == 1 or (scale.dim() == 2 and not scale.is_floating_point())
    return scale.shape[-1] if by_column and scale.shape[-1] != 1 else None


def _first(call: Any) -> _Gated:
    correction = None if call.bias is None else [call.bias]
    return _Gated(call, [call.weight], [call.weight_scale], ("bias", correction))


def first_meta(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    y, scale = _first(call).empty("int8")
    return y, scale, scale.new_empty(())


def first(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    y, scale = dynamic_quantize(_first(call).compute())
    return y, scale, scale.new_zeros(())


def _second(call: Any) -> tuple[_Gated, str]:
    for name in ("weight_scale_dtype", "x_scale_dtype"):
        expect_choice(name, getattr(call, name), (None, DTYPE_CODES[E8M0]))
    for name in ("x_dtype", "weight_dtype"):
        expect_choice(
            name, getattr(call, name), (None, *(DTYPE_CODES[kind] for kind in (HIFLOAT8, E2M1, E1M2)))
        )
    read_type("dequant_dtype", call.dequant_dtype, (*FLOAT_KINDS, "int8"), "float32")
    correction = ("weight_assist_matrix", call.weight_assist_matrix)
    codes = (call.x_dtype, call.weight_dtype)
    gated = _Gated(call, call.weight, call.weight_scale, correction, call.group_list_type, codes)
    expect_scale_type("weight_scale_dtype", call.weight_scale_dtype, call.weight_scale[0])
    expect_scale_type("x_scale_dtype", call.x_scale_dtype, call.x_scale)
    if (smooth := call.smooth_scale) is not None:
        if mode_of(gated.whole) is not modes.w4a4:
            expect_absent("unless x and weight are int4", smooth_scale=smooth)
        expect("smooth_scale", smooth, [gated.experts, gated.shape[1]][: max(smooth.dim(), 1)], *FLOATS)
    wanted = _PER_TOKEN if call.weight_scale_dtype is None else _MX
    if (call.quant_mode or _PER_TOKEN) != wanted:
        expected = f"be {wanted} when weight_scale_dtype is {call.weight_scale_dtype}"
        raise ArgumentError("quant_mode", expected, call.quant_mode)
    if wanted == _PER_TOKEN:
        kind = type_name(call.quant_dtype)
        return gated, kind if kind in FLOAT8_KINDS else "int8"
    kind = read_type("quant_dtype", call.quant_dtype, (*FP8, *FP4))
    if kind == E2M1 and not hasattr(torch, E2M1):
        raise ArgumentError("quant_dtype", "not be e2m1, whose dtype needs torch 2.8", call.quant_dtype)
    if kind in FP4 and gated.shape[1] % 2:
        raise ArgumentError("weight", "have an N that 4 divides, for an FP4 result", 2 * gated.shape[1])
    return gated, kind


def _mx_dtype(kind: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, E2M1) if kind == E2M1 else storage_dtype(kind)
    return dtype


def second_meta(call: Any) -> tuple[Tensor, Tensor]:
    gated, kind = _second(call)
    if call.quant_mode != _MX:
        return gated.empty(kind)
    rows, width = gated.shape
    y = call.x.new_empty(rows, width // 2 if kind in FP4 else width, dtype=_mx_dtype(kind))
    return y, call.x.new_empty(scale_shape(rows, width), dtype=storage_dtype(E8M0))


def second(call: Any) -> tuple[Tensor, Tensor]:
    gated, kind = _second(call)
    values = gated.compute(call.smooth_scale)
    if call.quant_mode != _MX:
        return dynamic_quantize(values, kind)
    y, scale = mx_quantize(values.bfloat16(), kind)
    return (pack_nibbles(y) if kind in FP4 else y).view(_mx_dtype(kind)), scale.view(storage_dtype(E8M0))
