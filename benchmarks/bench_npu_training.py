"""`npu_fusion_attention`, forward and backward, against `scaled_dot_product_attention`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from harness import Figure, in_fresh_process, peak_bytes, time_ratio
from peers import as_given_and_widened
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import opreg
import opreg_npu
from opreg_core.dtypes import dtype_name

TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu_(1)


def operands(tokens: int, heads: int, kv_heads: int, size: int, dtype: torch.dtype) -> list[Tensor]:
    """dy, query, key and value, in layout BNSD."""
    counts = (heads, heads, kv_heads, kv_heads)
    dy, *inputs = (torch.randn(1, count, tokens, size, dtype=dtype) for count in counts)
    return [dy, *(tensor.requires_grad_() for tensor in inputs)]


def our_step(dy: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    query, key, value = inputs
    _, heads, _, size = query.shape
    output, peak, total, *_ = opreg_npu.npu_fusion_attention(
        query, key, value, heads, "BNSD", atten_mask=TRIANGLE, scale=size**-0.5, sparse_mode=3
    )
    return output, *torch.autograd.grad(output, inputs, dy), peak, total


def peer_step(dy: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    query, key, value = inputs
    output = scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    return output, *torch.autograd.grad(output, inputs, dy)


def step_time(heads: int, kv_heads: int, size: int, dtype: torch.dtype) -> Figure:
    tensors = operands(1024, heads, kv_heads, size, dtype)
    peers = [partial(peer_step, *given) for given in as_given_and_widened(*tensors)]
    name = f"Training attention, {heads} heads of {size}, {dtype_name(dtype)} / SDPA"
    within = 1e-4 if dtype is torch.float32 else 0.05
    return time_ratio(
        name, lambda: our_step(*tensors)[:4], *peers, at_most=1.5, rounds=3, agree_within=within
    )


def step_memory() -> Figure:
    """The worst case: 16-bit inputs, and a kv head for each head."""
    tensors = operands(8192, 8, 8, 128, torch.bfloat16)
    with opreg.prefer("portable"):
        before = peak_bytes()
        results = our_step(*tensors)
    beyond = peak_bytes() - before - sum(result.nbytes for result in results)
    name = "Training attention, 8 heads of 8,192 tokens, memory beyond arguments and results"
    return Figure(name, beyond / 2**30, None, at_most=0.25, unit="GiB")


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    # First, while this process is still small.
    memory = in_fresh_process(step_memory)
    with opreg.prefer("portable"):
        yield step_time(12, 12, 64, torch.float32)
        yield step_time(16, 4, 128, torch.bfloat16)
    yield memory
