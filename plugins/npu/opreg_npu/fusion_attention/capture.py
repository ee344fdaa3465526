"""The forms of `_v3` for graph capture: results written in place, and what a caller allocates for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect, expect_absent, expect_choice, expect_device, expect_writable
from opreg_npu.fusion_attention import kernels
from opreg_npu.fusion_attention.arguments import Attention, checked, checked_for_gradients
from opreg_npu.fusion_attention.kernels import Results

_WRITTEN = 3


def _expect_packed(call: Attention) -> None:
    expect_choice("input_layout", call.layout, ("TND",))


def _check_out(call: Attention, count: int, like: Sequence[tuple[Sequence[int], torch.dtype]]) -> Results:
    _expect_packed(call)
    expect_absent("with out", sink=call.sink)
    if len(call.out) != count:
        raise ArgumentError("out", f"hold {count} tensors", len(call.out))
    for place, (shape, dtype) in enumerate(like):
        name, tensor = f"out[{place}]", call.out[place]
        expect(name, tensor, shape, dtype)
        expect_device(call.query.device, **{name: tensor})
        expect_writable(**{name: tensor})
    return tuple(call.out)


def _written(out: Results, results: Results) -> Results:
    for target, result in zip(out[:_WRITTEN], results, strict=False):
        target.copy_(result)
    return out


def attention_out_meta(given: Any) -> Results:
    call = checked(given)
    if call.keep_prob < 1:
        raise ArgumentError("keep_prob", "be 1 with out, which gets no seed", call.keep_prob)
    statistics = call.statistics_shape(), torch.float32
    return _check_out(
        call, 6, [(call.query_shape(call.value_width), call.query.dtype), statistics, statistics]
    )


def attention_out(given: Any) -> Results:
    return _written(attention_out_meta(given), kernels.attention_v3(given))


def gradients_out_meta(given: Any) -> Results:
    call = checked_for_gradients(given)
    return _check_out(call, 5, [(one.shape, one.dtype) for one in (call.query, call.key, call.value)])


def gradients_out(given: Any) -> Results:
    return _written(gradients_out_meta(given), kernels.gradients(given))


def workspace(given: Any) -> Tensor:
    """The portable kernels need none."""
    _expect_packed(checked(given))
    return torch.zeros(1, dtype=torch.uint8, device=given.query.device)


def infer_output(given: Any) -> Results:
    return kernels.blank_results(Attention(given))


def infer_gradients(given: Any) -> Results:
    found = kernels.blank_gradients(given)
    return *found[:3], given.query.new_empty(0) if found.pse is None else found.pse, found.sink
