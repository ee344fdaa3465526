"""Sample calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices
from opreg_core.dtypes import dtype_name

_HALF = 2**-7


def _packed(suffix: str) -> dict[str, Any]:
    return {
        "layout_query": "TND",
        f"layout_{suffix}": "TND",
        "actual_seq_lengths_query": indices([1, 4]),
        f"actual_seq_lengths_{suffix}": indices([19, 26]),
    }


def _indexed(draw: Draws, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    return tuple(draw.normal(*shape, dtype=dtype) for shape in ((1, 3, 2, 8), (1, 5, 1, 8), (1, 3, 2)))


def indexer() -> Iterator[Sample]:
    draw = Draws()
    args = draw.normal(2, 3, 8, 128), draw.normal(2, 9, 1, 128), draw.normal(2, 3, 8)
    yield Sample(args, {"sparse_count": 8, "return_value": True}, name="with scores", rtol=_HALF, atol=_HALF)
    args = draw.normal(4, 8, 128), draw.normal(26, 1, 128), draw.normal(4, 8)
    yield Sample(
        args,
        {"sparse_count": 8, "return_value": True, **_packed("key")},
        name="packed",
        rtol=_HALF,
        atol=_HALF,
    )
    leaves = tuple(one.requires_grad_() for one in _indexed(draw, torch.float32))
    yield Sample(leaves, {"sparse_count": 4, "return_value": True}, name="differentiated")


def attention() -> Iterator[Sample]:
    draw = Draws()
    for name, rows, key_rows, options in (
        ("padded", (2, 3), (2, 9), {}),
        ("packed", (4,), (26,), _packed("kv")),
    ):
        key, lists = draw.normal(*key_rows, 1, 512), indices([4, 0, 2, -1]).repeat(*rows, 1, 1)
        ropes = {"query_rope": draw.normal(*rows, 2, 64), "key_rope": draw.normal(*key_rows, 1, 64)}
        args = draw.normal(*rows, 2, 512), key, key.clone(), lists, 0.05
        yield Sample(
            args,
            {"attention_mode": 2, "return_softmax_lse": True, **ropes, **options},
            name=name,
            rtol=_HALF,
            atol=_HALF,
        )
    query, key, value, query_rope, key_rope = (one.requires_grad_() for one in _latent(draw, torch.float32))
    options = {
        "attention_mode": 2,
        "query_rope": query_rope,
        "key_rope": key_rope,
        "return_softmax_lse": True,
    }
    yield Sample((query, key, value, _lists(), 0.3), options, name="differentiated")


def _latent(draw: Draws, dtype: torch.dtype) -> list[torch.Tensor]:
    """Query, key, value and the two rope parts."""
    shapes = (3, 2, 8), (5, 1, 8), (5, 1, 8), (3, 2, 4), (5, 1, 4)
    return [draw.normal(1, *shape, dtype=dtype) for shape in shapes]


def _lists() -> torch.Tensor:
    return indices([2, 0, 1, -1]).repeat(1, 3, 1, 1)


def indexer_grad() -> Iterator[Sample]:
    draw = Draws()
    for dtype in (torch.float16, torch.float32):
        query, key, weights = _indexed(draw, dtype)
        args = query, key, draw.normal(1, 3, 1, 4, dtype=dtype), _lists(), weights
        yield Sample(args, name=dtype_name(dtype))


def attention_grad() -> Iterator[Sample]:
    draw = Draws()
    query, key, value, *ropes = _latent(draw, torch.float16)
    outputs = (draw.normal(*query.shape) for _ in range(2))
    statistics = (draw.uniform(1, 1, 3, 2, low=1, high=2) for _ in range(2))
    others = _lists(), *outputs, *statistics, 0.3, 1, *ropes
    yield Sample((query, key, value, *others), name="with value")
    yield Sample((query, key, None, *others), name="without value")
