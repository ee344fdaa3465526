"""backend="opreg" on a KV cache write, against torch's own backends, and on a model, against eager."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from bench_generate import load
from harness import Figure, time_ratio
from torch import Tensor

import opreg_atb

TOKENS, BLOCK_SIZE, HEADS, HEAD_SIZE = 8, 128, 8, 128
CACHE_BYTES = 64 << 20


def write(key: Tensor, slots: Tensor, keys: Tensor, values: Tensor) -> None:
    opreg_atb._npu_reshape_and_cache(key, key, keys, values, slots)


def compiled_write(backend: str) -> Callable[[], None]:
    key = torch.randn(TOKENS, HEADS, HEAD_SIZE, dtype=torch.float16)
    # The keys and the values make up the cache together.
    blocks = CACHE_BYTES // (2 * BLOCK_SIZE * key[0].nbytes)
    caches = [key.new_zeros(blocks, BLOCK_SIZE, HEADS, HEAD_SIZE) for _ in range(2)]
    slots = torch.arange(TOKENS, dtype=torch.int32) * 1000
    call = partial(torch.compile(write, backend=backend, fullgraph=True), key, slots, *caches)
    call()
    assert all(torch.equal(cache.flatten(0, 1)[slots], key) for cache in caches)
    return call


def cache_write(peer: str, at_most: float | None) -> Figure:
    name = f'Write into a cache of 64 MiB, backend="opreg" / {peer}'
    return time_ratio(name, compiled_write("opreg"), compiled_write(peer), at_most=at_most)


def decode_step() -> Figure:
    example, source, _ = load(torch.float32)
    model = example.PagedLlama(source, compiled=True)
    with torch.inference_mode():
        inputs = torch.tensor([1]), torch.tensor([64], dtype=torch.int32), example.State(model, [64])
        ours, eager = partial(model.step, *inputs), partial(model.decode, *inputs)
        name = 'Decode step of SmolLM2-135M, backend="opreg" / eager'
        return time_ratio(name, ours, eager, at_most=1, rounds=31, agree_within=0)


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    yield decode_step()
    yield cache_write("aot_eager", 0.02)
    yield cache_write("inductor", None)
