"""ATB attention against `scaled_dot_product_attention`, and a decode step against the size of its cache."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from harness import Figure, time_ratio
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import opreg_atb
from opreg_core.dtypes import dtype_name

HEADS, KV_HEADS, SIZE, BLOCK = 32, 8, 128, 128
SCALE = SIZE**-0.5
DTYPES = (torch.float32, torch.float16, torch.bfloat16)

peer_attention = partial(scaled_dot_product_attention, enable_gqa=True)


def decode_step(
    query: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor, out: Tensor
) -> None:
    opreg_atb._npu_paged_attention(query, keys, values, KV_HEADS, HEADS, SCALE, table, lengths, out)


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
    inputs = query, keys, values, table, _, out = decode_inputs(dtype, 8, 1024)
    whole = [cache[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in (keys, values)]
    ours, peer = partial(decode_step, *inputs), partial(peer_attention, query[:, :, None], *whole)
    ours()
    torch.testing.assert_close(out, peer()[:, :, 0], atol=0.01, rtol=0.01)
    return time_ratio(
        f"paged decode, {dtype_name(dtype)}", ours, peer, at_most=1.3 if dtype is torch.float32 else 1.0
    )


def decode_by_cache_size() -> Iterator[Figure]:
    small, large = (decode_inputs(torch.float32, 4, 512, spare) for spare in (1, 10))
    compiled = torch.compile(decode_step, backend="opreg", fullgraph=True, dynamic=False)
    for mode, step in (("eager", decode_step), ("compiled", compiled)):
        name = f"decode step, cache ten times larger, {mode}"
        yield time_ratio(name, partial(step, *large), partial(step, *small), at_most=1.2)


def prefill_call(
    tokens: int, dtype: torch.dtype, mask: Tensor, kv_heads: int = KV_HEADS
) -> tuple[Callable[..., None], list[Tensor], Tensor]:
    """A prefill under a triangle [128, 128] or a whole mask; its query, key and value; and its result."""
    inputs = [torch.randn(tokens, heads, SIZE, dtype=dtype) for heads in (HEADS, kv_heads, kv_heads)]
    out, lengths = torch.zeros_like(inputs[0]), torch.tensor([tokens], dtype=torch.int32)
    op = opreg_atb._npu_flash_attention if len(mask) == tokens else opreg_atb._npu_flash_attention_v3
    return partial(op, *inputs, mask, lengths, SCALE, HEADS, kv_heads, out=out), inputs, out


def mask_of(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(
        hidden, 1 if dtype is torch.bfloat16 else -torch.inf
    )


def future(tokens: int) -> Tensor:
    return torch.ones(tokens, tokens, dtype=torch.bool).triu_(1)


def prefill(kind: str, dtype: torch.dtype, tokens: int = 1024) -> Figure:
    hidden = (
        (torch.rand(tokens, tokens) < 0.5).fill_diagonal_(False) if kind == "random mask" else future(tokens)
    )
    ours, inputs, out = prefill_call(
        tokens, dtype, mask_of(future(128) if kind == "triangle" else hidden, dtype)
    )
    peer = partial(peer_attention, *(tensor.transpose(0, 1).contiguous()[None] for tensor in inputs))
    if kind == "triangle":
        peer = partial(peer, is_causal=True)
    else:
        peer = partial(peer, attn_mask=torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf))
    ours()
    torch.testing.assert_close(out, peer()[0].transpose(0, 1), atol=0.02, rtol=0.02)
    return time_ratio(f"prefill, {kind}, {dtype_name(dtype)}", ours, peer, at_most=1.2, rounds=5)


def prefill_memory(tokens: int = 8192) -> Figure:
    """The worst case, 16-bit inputs and a kv head for each head. The peak counts only in a fresh process."""
    mask = torch.full((tokens, tokens), -torch.inf, dtype=torch.float16).triu_(1)
    ours, _, _ = prefill_call(tokens, torch.float16, mask, kv_heads=HEADS)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ours()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    gibibytes = growth / 2 ** (30 if sys.platform == "darwin" else 20)
    return Figure(
        "prefill of 8,192 tokens, memory beyond its arguments", gibibytes, None, at_most=1.0, unit="GiB"
    )


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    # First, since a child's peak starts from its parent's size.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        memory = pool.submit(prefill_memory).result()
    yield from map(decode, DTYPES)
    yield from decode_by_cache_size()
    for dtype in DTYPES:
        yield prefill("causal mask", dtype)
    yield prefill("triangle", torch.float32)
    yield prefill("random mask", torch.float32)
    yield memory
