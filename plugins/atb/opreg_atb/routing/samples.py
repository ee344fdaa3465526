"""Sample calls of the ops that choose experts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from opreg_atb.sampling import Draw, zeros
from opreg_core import Sample


def group_topk() -> Iterator[Sample]:
    draw = Draw(0)
    yield Sample((draw.values(torch.float16, 5, 24), 2, 4), name="maximum", rtol=0, atol=0)
    yield Sample((draw.values(torch.bfloat16, 6, 40), 2, 5, 3), name="sum of three", rtol=0, atol=0)


def fused_add_topk_div() -> Iterator[Sample]:
    draw = Draw(1)
    groups = {"group_num": 8, "group_topk": 3, "n": 2, "k": 4}
    mapping = {"mapping_num": draw.integers(0, 4, 64), "mapping_table": draw.integers(0, 99, 64, 3)}
    for name, dtype, options in (
        ("normalised", torch.float16, {**groups, "scale": 2.5}),
        ("raw weights", torch.float32, {**groups, "is_norm": False}),
        ("mapped", torch.bfloat16, {**groups, **mapping, "enable_expert_mapping": True}),
    ):
        args = draw.values(dtype, 5, 64), draw.values(dtype, 64, scale=0.1)
        yield Sample(args, options, name=name, rtol=1e-4, atol=1e-5)


def fused_add_topk_div_out() -> Iterator[Sample]:
    for sample in fused_add_topk_div():
        results = {"y": zeros(torch.float32, 5, 4), "indices": zeros(torch.int32, 5, 4)}
        yield replace(sample, kwargs={**sample.kwargs, **results})
