"""A cache write must cost the same when the cache is ten times larger, in the tiled layout and compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, time_ratio
from torch import Tensor

import opreg
import opreg_atb
from opreg_core.maths import nz

TOKENS, HEADS, SIZE, BLOCK_SIZE, BLOCKS = 8, 8, 128, 128, 64


def write(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor) -> None:
    opreg_atb._npu_reshape_and_cache(key, value, key_cache, value_cache, slots)


def checked_call(function: Callable[..., None], blocks: int) -> Callable[[], None]:
    """A write of one token into each of several blocks, spread over the whole cache."""
    key, value = torch.randn(2, TOKENS, HEADS, SIZE, dtype=torch.float16)
    shape = (HEADS * SIZE // 16, BLOCK_SIZE, 16)
    key_cache, value_cache = (torch.zeros(blocks, *shape, dtype=key.dtype) for _ in range(2))
    used = torch.arange(TOKENS, dtype=torch.int32) * (blocks // TOKENS)
    call = partial(function, key, value, key_cache, value_cache, used * BLOCK_SIZE)
    call()
    assert torch.equal(nz.by_rows(value_cache)[used, 0].flatten(), value.flatten())
    return call


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    with opreg.prefer("portable"):
        compiled = torch.compile(write, backend="opreg", fullgraph=True, dynamic=False)
        large, small = (checked_call(compiled, blocks) for blocks in (10 * BLOCKS, BLOCKS))
        name = "Cache write, NZ layout, compiled: a tenfold cache / a small one"
        yield time_ratio(name, large, small, at_most=1.2, rounds=41)
