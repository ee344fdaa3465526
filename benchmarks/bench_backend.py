"""A KV cache write under backend="opreg", against aot_eager, which copies the whole cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, seconds_per_call

import opreg

TOKENS, BLOCK_SIZE, HEADS, HEAD_SIZE = 8, 128, 8, 128
CACHE_BYTES = 64 << 20


def through_atb(key: torch.Tensor, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
    opreg.get_op("atb::_npu_reshape_and_cache")(key, key, keys, values, slots)


def by_indexing(key: torch.Tensor, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
    keys.flatten(0, 1)[slots] = key
    values.flatten(0, 1)[slots] = key


def speed_up(name: str, write: Callable[..., None]) -> Figure:
    key = torch.randn(TOKENS, HEADS, HEAD_SIZE, dtype=torch.float16)
    # The keys and the values make up the cache together.
    blocks = CACHE_BYTES // (2 * BLOCK_SIZE * key[0].nbytes)
    caches = [key.new_zeros(blocks, BLOCK_SIZE, HEADS, HEAD_SIZE) for _ in range(2)]
    slots = torch.arange(TOKENS, dtype=torch.int32) * 1000
    steps = [
        partial(torch.compile(write, backend=backend, fullgraph=True), key, slots, *caches)
        for backend in ("opreg", "aot_eager")
    ]
    for step in steps:
        step()
    ours, copying = seconds_per_call(*steps, rounds=9)
    return Figure(name, ours, copying, at_most=0.02)


def measure() -> Iterator[Figure]:
    yield speed_up("64 MiB cache, ATB write: aot_eager over opreg", through_atb)
    yield speed_up("64 MiB cache, indexed assignment: aot_eager over opreg", by_indexing)
