"""Sample calls of the cache ops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros


def kv_rmsnorm_rope_cache() -> Iterator[Sample]:
    draws = Draws()
    for mode, index, leading, dtype in (
        ("PA", [17, 3, -1, 30], (2, 16, 1), torch.float16),
        ("PA_NZ", [21, -1, 2, 7], (2, 16, 1), torch.float16),
        ("PA_BLK_BNSD", [32, 0], (2, 32, 1), torch.int8),
    ):
        inputs = (
            draws.normal(2, 1, 2, 576),
            draws.normal(512),
            draws.normal(2, 1, 2, 64),
            draws.normal(2, 1, 2, 64),
        )
        caches = zeros(*leading, 64, dtype=dtype), zeros(*leading, 512, dtype=dtype)
        options: dict[str, Any] = {"cache_mode": mode, "is_output_kv": True}
        if dtype == torch.int8:
            options |= {
                "k_rope_scale": draws.scales(64, around=20),
                "c_kv_scale": draws.scales(512, around=20),
            }
        arguments = *inputs, indices(index, torch.int64), *caches
        yield Sample(arguments, options, name=mode, rtol=4e-3, atol=1 if dtype == torch.int8 else 4e-3)


def scatter_kv() -> Iterator[Sample]:
    draws = Draws()
    for mode, key_shape, value_shape in (
        ("Norm", (16, 2, 32), (16, 2, 16)),
        ("PA_NZ", (4, 16, 16), (2, 16, 16)),
    ):
        tokens, caches = (
            (draws.normal(4, 2, 32), draws.normal(4, 2, 16)),
            (zeros(2, *key_shape), zeros(2, *value_shape)),
        )
        yield Sample((*tokens, *caches, indices([19, 2, -1, 30])), {"cache_mode": mode}, name=mode)


def scatter_key() -> Iterator[Sample]:
    draws = Draws()
    for name, key in (("float16", draws.normal(4, 2, 32)), ("int8", draws.integers(4, 2, 32))):
        yield Sample(
            (key, indices([6, -1, 1, 8])), {"key_cache": zeros(3, 4, 2, 32, dtype=key.dtype)}, name=name
        )


def gather_kv() -> Iterator[Sample]:
    draws = Draws()
    for name, lengths, options in (
        ("lengths", [6, 0, 5], {"seq_offset": indices([0, 0, 4])}),
        ("offsets", [0, 6, 6, 11], {"is_seq_lens_cumsum": True}),
    ):
        caches, table = (draws.normal(9, 4, 2, 32), draws.normal(9, 4, 2, 16)), draws.distinct(3, 3, below=9)
        yield Sample(
            (*caches, table, indices(lengths), zeros(11, 2, 32), zeros(11, 2, 16)), options, name=name
        )


def npu_scatter_nd_update() -> Iterator[Sample]:
    draws = Draws()
    yield Sample((draws.normal(10, 2, 16), indices([[3], [-1], [0]]), draws.normal(3, 2, 16)), name="rows")
    yield Sample(
        (draws.normal(10, 2, 16), indices([[3, 1], [0, 0]]), draws.normal(2, 16)), name="two coordinates"
    )


def scatter_update() -> Iterator[Sample]:
    draws = Draws()
    for name, places in (("starts", [4, 0]), ("batches and starts", [[2, 1], [0, 3]])):
        yield Sample((draws.normal(3, 2, 6, 16), indices(places), draws.normal(2, 2, 2, 16), -2), name=name)
