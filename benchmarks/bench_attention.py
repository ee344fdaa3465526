"""ATB's portable attention against `scaled_dot_product_attention`, and against the size of its cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, in_fresh_process, peak_bytes, time_ratio
from peers import as_given_and_widened, folded_decode
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import opreg
import opreg_atb
from opreg_core.dtypes import dtype_name

HEADS, KV_HEADS, SIZE, BLOCK = 32, 8, 128, 128
SCALE = SIZE**-0.5
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def decode_step(
    query: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor, out: Tensor
) -> Tensor:
    opreg_atb._npu_paged_attention(query, keys, values, KV_HEADS, HEADS, SCALE, table, lengths, out)
    return out


def decode_inputs(dtype: torch.dtype, batch: int, length: int, spare: int = 1) -> tuple[Tensor, ...]:
    """The arguments of `decode_step`, with blocks scattered over a cache `spare` times as large as they need."""
    used = batch * length // BLOCK
    keys, values = (
        torch.randn(used, BLOCK, KV_HEADS, SIZE).to(dtype).repeat(spare, 1, 1, 1) for _ in range(2)
    )
    table = torch.randperm(used * spare, dtype=torch.int32)[:used].view(batch, -1)
    query = torch.randn(batch, HEADS, SIZE).to(dtype)
    return (
        query,
        keys,
        values,
        table,
        torch.full((batch,), length, dtype=torch.int32),
        torch.empty_like(query),
    )


def decode(dtype: torch.dtype) -> Figure:
    inputs = query, keys, values, table, _, _ = decode_inputs(dtype, 8, 1024)
    whole = [cache[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in (keys, values)]
    peers = [partial(folded_decode, *operands) for operands in as_given_and_widened(query, *whole)]
    name, target = f"Paged decode, {dtype_name(dtype)} / folded SDPA", 1.3 if dtype is torch.float32 else 1
    return time_ratio(
        name, partial(decode_step, *inputs), *peers, at_most=target, rounds=9, agree_within=0.02
    )


def decode_by_cache_size() -> Figure:
    small, large = (decode_inputs(torch.float32, 4, 512, spare) for spare in (1, 10))
    step = torch.compile(decode_step, backend="opreg", fullgraph=True, dynamic=False)
    name = "Paged decode, compiled: a tenfold cache / a small one"
    return time_ratio(name, partial(step, *large), partial(step, *small), at_most=1.2)


def prefill_call(mask: Tensor, kv_heads: int) -> tuple[Callable[[], Tensor], list[Tensor]]:
    """A prefill of as many tokens as `mask` has rows, and its query, key and value, all as [1, H, S, D]."""
    inputs = [torch.randn(len(mask), heads, SIZE, dtype=mask.dtype) for heads in (HEADS, kv_heads, kv_heads)]
    out, lengths = torch.zeros_like(inputs[0]), torch.tensor([len(mask)], dtype=torch.int32)

    def call() -> Tensor:
        opreg_atb._npu_flash_attention(*inputs, mask, lengths, SCALE, HEADS, kv_heads, out)
        return out.transpose(0, 1)[None]

    return call, [tensor.transpose(0, 1)[None] for tensor in inputs]


def causal_prefill(dtype: torch.dtype) -> Figure:
    # ATB reads a bfloat16 mask as flags, and adds any other to the scores.
    mask = torch.full((1024, 1024), 1 if dtype is torch.bfloat16 else -torch.inf, dtype=dtype).triu_(1)
    ours, inputs = prefill_call(mask, KV_HEADS)
    peers = [
        partial(scaled_dot_product_attention, *operands, is_causal=True, enable_gqa=True)
        for operands in as_given_and_widened(*(tensor.contiguous() for tensor in inputs))
    ]
    name = f"Prefill, causal mask, {dtype_name(dtype)} / SDPA with is_causal"
    return time_ratio(name, ours, *peers, at_most=1.2, rounds=3, agree_within=0.01)


def masked_prefill() -> Figure:
    mask = torch.where(torch.rand(1024, 1024) < 0.5, -torch.inf, 0).fill_diagonal_(0)
    ours, inputs = prefill_call(mask, KV_HEADS)
    query, key, value = (tensor.contiguous() for tensor in inputs)
    folded = query.view(1, KV_HEADS, -1, SIZE), key, value, mask.repeat(HEADS // KV_HEADS, 1)
    peers = [
        partial(scaled_dot_product_attention, query, key, value, mask, enable_gqa=True),
        lambda: scaled_dot_product_attention(*folded).reshape(query.shape),
    ]
    name = "Prefill, random mask, float32 / SDPA"
    return time_ratio(name, ours, *peers, at_most=1.2, rounds=3, agree_within=1e-4)


def prefill_memory() -> Figure:
    """The worst case: 16-bit inputs, and a kv head for each head."""
    ours, _ = prefill_call(torch.full((8192, 8192), -torch.inf, dtype=torch.float16).triu_(1), HEADS)
    with opreg.prefer("portable"):
        before = peak_bytes()
        ours()
    name = "Prefill of 8,192 tokens, memory beyond its arguments"
    return Figure(name, (peak_bytes() - before) / 2**30, None, at_most=1, unit="GiB")


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    # First, while this process is still small.
    memory = in_fresh_process(prefill_memory)
    with opreg.prefer("portable"):
        yield from map(decode, DTYPES)
        yield decode_by_cache_size()
        yield from map(causal_prefill, (torch.float32, torch.bfloat16))
        yield masked_prefill()
    yield memory
