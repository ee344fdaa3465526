"""A residual sum, RMS normalisation and quantising in one op."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_ascend.dtypes import read_type
from opreg_ascend.scales import dynamic_quantize, encode
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect, expect_choice, expect_dtype
from opreg_core.maths.norms import weighted_rms_norm
from opreg_npu.quant.results import BYTE_KINDS, affine, empty_result, spread, stored


def _check(call: Any) -> None:
    x, gamma = call.x1, call.gamma
    expect_dtype("x1", x, *FLOATS)
    expect("x2", call.x2, x.shape, x.dtype)
    if not 1 <= gamma.dim() <= x.dim():
        raise ArgumentError("gamma", f"be shaped like the last axes of {list(x.shape)}", list(gamma.shape))
    expect("gamma", gamma, x.shape[-gamma.dim() :], *FLOATS)
    if call.beta is not None:
        expect("beta", call.beta, gamma.shape, *FLOATS)


def _normalised(call: Any) -> tuple[Tensor, Tensor]:
    """The float32 result of the norm, and the sum as the ops return it."""
    total = (call.x1.float() + call.x2).contiguous()
    values, _ = weighted_rms_norm(total, call.gamma, call.epsilon)
    return values if call.beta is None else values.add_(call.beta), total.to(call.x1.dtype)


def _terms(call: Any, *names: str) -> list[Tensor | None]:
    given = ((name, getattr(call, name)) for name in names)
    return [None if terms is None else spread(name, terms, call.x1.shape) for name, terms in given]


def _static_kind(call: Any) -> str:
    return read_type("dst_type", call.dst_type, BYTE_KINDS, "int8")


def static_meta(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    _check(call)
    expect_choice("axis", call.axis, [-1])
    _terms(call, "scales1", "zero_points1", "scales2", "zero_points2")
    y = empty_result("x1", call.x1, _static_kind(call))
    return y, torch.empty_like(y), call.x1.new_empty(call.x1.shape)


def static(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    static_meta(call)
    values, total = _normalised(call)
    pairs = (_terms(call, f"scales{place}", f"zero_points{place}") for place in (1, 2))
    y1, y2 = (encode(affine(values, *pair, divide=call.div_mode), _static_kind(call)) for pair in pairs)
    return y1, y2, total


def _dynamic_plan(call: Any) -> tuple[str, list[bool]]:
    """The results' type, and whether each pair of them is made."""
    _check(call)
    if not 2 <= call.x1.dim() <= 8:
        raise ArgumentError("x1", "have 2 to 8 dimensions", f"shape {list(call.x1.shape)}")
    smooth = _terms(call, "smooth_scale1", "smooth_scale2")
    made = call.output_mask or [True, all(scale is not None for scale in smooth)]
    if len(made) != 2 or not any(made):
        raise ArgumentError("output_mask", "have 2 flags, not both False", made)
    return read_type("y_dtype", call.y_dtype, (*BYTE_KINDS, "int4"), "int8"), made


def dynamic_meta(call: Any) -> tuple[Tensor, ...]:
    kind, made = _dynamic_plan(call)
    x, y = call.x1, empty_result("x1", call.x1, kind)
    results = (y.new_empty(y.shape if wanted else ()) for wanted in made)
    scales = (x.new_empty(x.shape[:-1] if wanted else (), dtype=torch.float32) for wanted in made)
    return *results, x.new_empty(x.shape), *scales


def dynamic(call: Any) -> tuple[Tensor, ...]:
    kind, made = _dynamic_plan(call)
    unmade = empty_result("x1", call.x1, kind)
    values, total = _normalised(call)

    def pair(wanted: bool, smooth: Tensor | None) -> tuple[Tensor, Tensor]:
        if not wanted:
            return unmade.new_zeros(()), values.new_zeros(())
        encoded, scale = dynamic_quantize(affine(values, smooth, None, divide=False), kind)
        return stored(encoded, kind), scale

    (y1, scale1), (y2, scale2) = map(pair, made, _terms(call, "smooth_scale1", "smooth_scale2"))
    return y1, y2, total, scale1, scale2
