"""`npu_fusion_attention`, forward and backward, against `scaled_dot_product_attention`."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from harness import Figure, time_ratio
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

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
    ours, peer = partial(our_step, *tensors), partial(peer_step, *tensors)
    exact = peer_step(*(tensor.float() for tensor in tensors))
    torch.testing.assert_close(ours()[:4], exact, atol=0.02, rtol=0.02, check_dtype=False)
    name = f"training attention, {heads}/{kv_heads} heads of {size}, {dtype_name(dtype)}"
    return time_ratio(name, ours, peer, at_most=1.5, rounds=7)


def step_memory(tokens: int = 8192) -> Figure:
    """The worst case, 16-bit inputs and a kv head for each head. The peak counts only in a fresh process."""
    tensors = operands(tokens, 32, 32, 128, torch.bfloat16)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    results = our_step(*tensors)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    beyond = growth * (1 if sys.platform == "darwin" else 1024) - sum(result.nbytes for result in results)
    name = "training attention on 8,192 tokens, memory beyond arguments and results"
    return Figure(name, beyond / 2**30, None, at_most=1.0, unit="GiB")


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    # First, since a child's peak starts from its parent's size.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        memory = pool.submit(step_memory).result()
    yield step_time(16, 4, 128, torch.float32)
    yield step_time(12, 12, 64, torch.float32)
    yield step_time(16, 4, 128, torch.bfloat16)
    yield memory
