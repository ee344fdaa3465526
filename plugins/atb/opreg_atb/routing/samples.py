"""Sample calls of the ops that choose experts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, zeros


def group_topk() -> Iterator[Sample]:
    draw = Draws(0)
    yield Sample((draw.values(5, 24, dtype=torch.float16), 2, 4), name="maximum", rtol=0, atol=0)
    yield Sample((draw.values(6, 40, dtype=torch.bfloat16), 2, 5, 3), name="sum of three", rtol=0, atol=0)


def fused_add_topk_div() -> Iterator[Sample]:
    draw = Draws(1)
    groups = {"group_num": 8, "group_topk": 3, "n": 2, "k": 4}
    mapping = {
        "mapping_num": draw.integers(64, low=0, high=4, dtype=torch.int32),
        "mapping_table": draw.integers(64, 3, low=0, high=99, dtype=torch.int32),
    }
    for name, dtype, options in (
        ("normalised", torch.float16, {**groups, "scale": 2.5}),
        ("raw weights", torch.float32, {**groups, "is_norm": False}),
        ("mapped", torch.bfloat16, {**groups, **mapping, "enable_expert_mapping": True}),
    ):
        args = draw.values(5, 64, dtype=dtype), draw.values(64, dtype=dtype, scale=0.1)
        yield Sample(args, options, name=name, rtol=1e-4, atol=1e-5)


def fused_add_topk_div_out() -> Iterator[Sample]:
    for sample in fused_add_topk_div():
        results = {"y": zeros(5, 4, dtype=torch.float32), "indices": zeros(5, 4, dtype=torch.int32)}
        yield replace(sample, kwargs={**sample.kwargs, **results})
