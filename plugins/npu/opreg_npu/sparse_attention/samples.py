"""Sample calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices

_HALF = 2**-7


def _paged(suffix: str) -> dict[str, Any]:
    return {
        "layout_query": "TND",
        f"layout_{suffix}": "PA_BSND",
        "block_table": indices([[2, 0], [1, 0]]),
        "actual_seq_lengths_query": indices([1, 4]),
        f"actual_seq_lengths_{suffix}": indices([19, 7]),
    }


def indexer() -> Iterator[Sample]:
    draw = Draws()
    args = draw.normal(2, 3, 8, 128), draw.normal(2, 9, 1, 128), draw.normal(2, 3, 8)
    yield Sample(args, {"sparse_count": 8, "return_value": True}, name="with scores", rtol=_HALF, atol=_HALF)
    args = draw.normal(4, 8, 128), draw.normal(3, 16, 1, 128), draw.normal(4, 8)
    yield Sample(args, {"sparse_count": 8, **_paged("key")}, name="paged")


def attention() -> Iterator[Sample]:
    draw = Draws()
    for name, rows, key_rows, options in (
        ("with statistics", (2, 3), (2, 9), {"return_softmax_lse": True}),
        ("paged", (4,), (3, 16), _paged("kv")),
    ):
        key, lists = draw.normal(*key_rows, 1, 512), indices([4, 0, 2, -1]).repeat(*rows, 1, 1)
        ropes = {"query_rope": draw.normal(*rows, 2, 64), "key_rope": draw.normal(*key_rows, 1, 64)}
        args = draw.normal(*rows, 2, 512), key, key.clone(), lists, 0.05
        yield Sample(args, {"attention_mode": 2, **ropes, **options}, name=name, rtol=_HALF, atol=_HALF)
