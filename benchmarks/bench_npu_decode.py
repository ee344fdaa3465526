"""Paged decode through `npu_fused_infer_attention_score`, against ATB's op and against its cache's size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from bench_attention import BLOCK, HEADS, KV_HEADS, SCALE, decode_inputs, decode_step
from harness import Figure, time_ratio
from torch import Tensor

import opreg
import opreg_npu


def fused_step(inputs: tuple[Tensor, ...], *, interleaved: bool = False) -> Callable[[], Tensor]:
    query, keys, values, table, lengths, _ = inputs
    if interleaved:
        keys, values = torch.stack((keys, values), 1).unbind(1)
    call = partial(
        opreg_npu.npu_fused_infer_attention_score,
        *(query, keys.flatten(2), values.flatten(2)),
        block_table=table,
        block_size=BLOCK,
        actual_seq_lengths=list(range(1, len(query) + 1)),
        actual_seq_lengths_kv=lengths.tolist(),
        input_layout="TND",
        num_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        scale=SCALE,
    )
    return lambda: call()[0]


def against_atb(batch: int, length: int) -> Figure:
    inputs = decode_inputs(torch.float32, batch, length)
    name = f"Fused decode, {batch} × {length:,} tokens / ATB's paged decode"
    return time_ratio(name, fused_step(inputs), partial(decode_step, *inputs), at_most=1.1, agree_within=1e-4)


def by_cache_size() -> Figure:
    large, small = (
        fused_step(decode_inputs(torch.float32, 4, 512, spare), interleaved=True) for spare in (10, 1)
    )
    return time_ratio("Fused decode, strided: a tenfold cache / a small one", large, small, at_most=1.2)


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    with opreg.prefer("portable"):
        yield against_atb(8, 1024)
        yield against_atb(1, 128)
        yield by_cache_size()
