"""CATLASS's portable matmuls against the fastest route that torch has to the same result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, time_ratio
from peers import float32_products, int_mm_is_a_peer
from torch import Tensor

import opreg
import opreg_catlass
from opreg_core.dtypes import dtype_name

SIZE = 1024
# A weight that is too large to stay in the CPU's cache, like those of a model.
WEIGHT = (8192, 4096)


def cube(dtype: torch.dtype) -> Figure:
    a, b = torch.randn(2, SIZE, SIZE).to(dtype)
    peers = float32_products(a, b)
    # Without oneDNN, torch's 16-bit product of this size takes seconds.
    if uses_onednn(dtype):
        peers.append(partial(torch.mm, a, b))
    ours = partial(opreg_catlass.basic_matmul, a, b, dtype)
    name = f"basic_matmul, {SIZE}³, {dtype_name(dtype)} / torch's fastest"
    return time_ratio(name, ours, *peers, at_most=1.25, agree_within=0.01)


def uses_onednn(dtype: torch.dtype) -> bool:
    query = "_is_mkldnn_fp16_supported" if dtype is torch.float16 else "_is_mkldnn_bf16_supported"
    return torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, query)()


def thin(rows: int) -> Figure:
    weight, a = torch.randn(WEIGHT).bfloat16(), torch.randn(rows, WEIGHT[1]).bfloat16()
    peers = [*float32_products(a, weight.t()), partial(torch.nn.functional.linear, a, weight)]
    ours = partial(opreg_catlass.basic_matmul, a, weight, a.dtype, transB=True)
    name = f"basic_matmul, M = {rows}, bfloat16 / torch's fastest"
    return time_ratio(name, ours, *peers, at_most=1.15, rounds=9, agree_within=0.01)


def quantised() -> Figure:
    a, b = torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8)
    by_column, by_row = torch.rand(2, SIZE) / 100

    def scaled(product: Callable[[], Tensor]) -> Tensor:
        return product().float().mul_(by_column).mul_(by_row[:, None]).half()

    # At this depth float32 holds every sum exactly.
    products, peer = float32_products(a, b), "torch's fastest in float32"
    if int_mm_is_a_peer():
        products, peer = [*products, partial(torch._int_mm, a, b)], "torch's fastest, _int_mm included"
    ours = partial(opreg_catlass.quant_matmul, a, b, by_column, by_row)
    peers = [partial(scaled, product) for product in products]
    return time_ratio(f"quant_matmul, {SIZE}³, int8 / {peer}", ours, *peers, at_most=2, agree_within=2e-3)


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    with opreg.prefer("portable"):
        yield from map(cube, (torch.float16, torch.bfloat16))
        yield from map(thin, (1, 8))
        yield quantised()
