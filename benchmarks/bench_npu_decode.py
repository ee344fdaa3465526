"""Paged decode through `npu_fused_infer_attention_score`, against ATB's op and against its cache's size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from bench_attention import BLOCK, DTYPES, HEADS, KV_HEADS, SCALE, decode_inputs, decode_step
from harness import Figure, time_ratio
from torch import Tensor
from torch.nn.functional import pad

import opreg_npu
from opreg_core.dtypes import dtype_name

# Ways to hold a cache [blocks, slots, Hk, D].
CACHES: dict[str, Callable[[Tensor], Tensor]] = {
    "merged heads": lambda cache: cache.flatten(2),
    "heads first": lambda cache: cache.transpose(1, 2).contiguous(),
    "interleaved blocks": lambda cache: torch.stack((cache, cache), 1)[:, 1].flatten(2),
    "sliced channels": lambda cache: pad(cache, (0, 64))[..., :-64].transpose(1, 2),
}


def fused_step(inputs: tuple[Tensor, ...], kind: str = "merged heads") -> Callable[[], tuple[Tensor, Tensor]]:
    query, keys, values, table, lengths, _ = inputs
    return partial(
        opreg_npu.npu_fused_infer_attention_score,
        *(query, CACHES[kind](keys), CACHES[kind](values)),
        block_table=table,
        block_size=BLOCK,
        actual_seq_lengths=list(range(1, len(query) + 1)),
        actual_seq_lengths_kv=lengths.tolist(),
        input_layout="TND",
        num_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        scale=SCALE,
    )


def against_atb(dtype: torch.dtype, batch: int, length: int) -> Figure:
    inputs = decode_inputs(dtype, batch, length)
    ours, peer = fused_step(inputs), partial(decode_step, *inputs)
    peer()
    torch.testing.assert_close(ours()[0], inputs[-1])
    return time_ratio(f"fused paged decode, {batch} x {length}, {dtype_name(dtype)}", ours, peer, at_most=1.1)


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    for dtype in DTYPES:
        yield against_atb(dtype, 8, 1024)
    yield against_atb(torch.float32, 4, 512)
    yield against_atb(torch.float32, 1, 128)
    small, large = (decode_inputs(torch.float32, 4, 512, spare) for spare in (1, 10))
    for kind in CACHES:
        name = f"fused decode, cache ten times larger, {kind}"
        yield time_ratio(name, fused_step(large, kind), fused_step(small, kind), at_most=1.2)
