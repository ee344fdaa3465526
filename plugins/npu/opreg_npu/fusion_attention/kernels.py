"""The three forms of the forward op and of its gradient op."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_npu.fusion_attention._torch import refuse_tracing
from opreg_npu.fusion_attention.arguments import Attention, checked, checked_for_gradients
from opreg_npu.fusion_attention.batches import batches_of, score_count
from opreg_npu.fusion_attention.dropout import draw_seed_and_offset
from opreg_npu.fusion_attention.passes import Gradients, attend, differentiate

Results = tuple[Any, ...]


def blank_results(call: Attention) -> tuple[Tensor, ...]:
    """The output and both statistics. Padding rows keep these zeros."""
    statistics = (call.query.new_zeros(call.statistics_shape(), dtype=torch.float32) for _ in range(2))
    return call.query.new_zeros(call.query_shape(call.value_width)), *statistics


def blank_gradients(call: Any) -> Gradients:
    inputs = (getattr(call, name, None) for name in Gradients._fields[:-1])
    zeros: list[Any] = [None if one is None else one.new_zeros(one.shape) for one in inputs]
    sink = call.query.new_zeros(0 if call.sink is None else call.sink.shape, dtype=torch.float32)
    return Gradients._make((*zeros, sink))


def _draws(call: Attention) -> bool:
    return call.keep_prob < 1 and call.dropout_mask is None


def _forward(call: Attention) -> Results:
    batches, results = batches_of(call), blank_results(call)
    if _draws(call):
        call.seed, call.offset = draw_seed_and_offset(call.query.device)
    for batch in batches:
        if batch.keys:
            attend(batch, *results)
    return *results, call.query.new_empty(0)


def attention(given: Any) -> Results:
    call = checked(given)
    return *_forward(call), call.seed, call.offset, score_count(call)


def attention_meta(given: Any) -> Results:
    call = checked(given)
    if _draws(call):
        refuse_tracing(
            f"npu_fusion_attention with keep_prob={call.keep_prob} returns its random seed as an int, which a "
            "graph would hold as a constant; npu_fusion_attention_v3 returns a tensor, and compiles"
        )
    return *blank_results(call), call.query.new_empty(0), call.seed, call.offset, score_count(call)


def _on_host(*numbers: int | None) -> list[Tensor]:
    return [torch.full((1,), number or 0, dtype=torch.int64, device="cpu") for number in numbers]


def attention_v3(given: Any) -> Results:
    call = checked(given)
    return *_forward(call), *_on_host(call.seed, call.offset)


def attention_v3_meta(given: Any) -> Results:
    call = checked(given)
    return *blank_results(call), call.query.new_empty(0), *_on_host(0, 0)


def _checked_with_numels(given: Any) -> Attention:
    call = checked_for_gradients(given)
    if _draws(call) and hasattr(call, "numels") and call.numels < score_count(call):
        raise ArgumentError("numels", f"be {score_count(call)}, as the forward op returned it", call.numels)
    return call


def gradients_v2(given: Any) -> Results:
    call = _checked_with_numels(given)
    found = blank_gradients(call)
    for batch in batches_of(call):
        differentiate(batch, found)
    return tuple(found)


def gradients_v2_meta(given: Any) -> Results:
    return tuple(blank_gradients(_checked_with_numels(given)))


def _without_rope(found: Results) -> Results:
    return *found[:4], found[6]


def gradients(given: Any) -> Results:
    return _without_rope(gradients_v2(given))


def gradients_meta(given: Any) -> Results:
    return _without_rope(gradients_v2_meta(given))
