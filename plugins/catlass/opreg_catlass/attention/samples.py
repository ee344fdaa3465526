"""Samples of the attention ops. The first of each is within the Ascend limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from opreg_catlass.mx.samples import MxDraws
from opreg_core import Sample
from opreg_core.maths.mx import cdiv

_HEADS = ("TND", 4, 2)


def _lengths(queries: Sequence[int], keys: Sequence[int]) -> tuple[Tensor, Tensor]:
    return torch.tensor(queries, device="cpu"), torch.tensor(keys, device="cpu")


def _table(keys: Sequence[int], slots: int) -> Tensor:
    """Each sequence gets pages of its own, last page first."""
    width = cdiv(max(keys), slots)
    return torch.arange(len(keys) * width, dtype=torch.int32, device="cpu").flip(0).view(-1, width)


def _triangle(size: int, dtype: torch.dtype) -> Tensor:
    return torch.ones(size, size, dtype=dtype, device="cpu").triu_(1)


def _dense_mask(draw: MxDraws, rows: int, keys: int) -> Tensor:
    mask = draw.integers(rows, keys, low=0, high=2, dtype=torch.uint8)
    mask[:, 0] = 0
    return mask


def mla() -> Iterator[Sample]:
    draw = MxDraws()
    for name, dtype, slots, key_heads, width, rope, queries, keys in (
        ("decode", torch.float16, 128, 1, 512, 64, [1, 2], [100, 9]),
        ("small pages", torch.bfloat16, 4, 2, 16, 8, [5, 2], [11, 3]),
    ):
        table = _table(keys, slots)
        query = [draw.normal(sum(queries), 4, size, dtype=dtype) for size in (width, rope)]
        caches = [draw.normal(table.numel(), slots, key_heads, size, dtype=dtype) for size in (width, rope)]
        yield Sample((*query, *caches, *_lengths(queries, keys), table, 4, key_heads, 0), name=name)


def _flash(
    mask: Tensor, mode: int, dtype: torch.dtype, slots: int, width: int, queries: list[int], keys: list[int]
) -> Sample:
    draw, table = MxDraws(), _table(keys, slots)
    query = draw.normal(sum(queries), 4, width, dtype=dtype)
    caches = [draw.normal(table.numel(), slots, 2, width, dtype=dtype) for _ in range(2)]
    arguments = (query, *caches, *_lengths(queries, keys), mask, table, *_HEADS, mode)
    return Sample(arguments, name=f"sparse_mode {mode}")


def causal() -> Iterator[Sample]:
    yield _flash(_triangle(1024, torch.float16), 1, torch.float16, 128, 128, [3, 2], [131, 7])
    yield _flash(_triangle(0, torch.bfloat16), 0, torch.bfloat16, 4, 16, [3, 2], [11, 5])


def masked() -> Iterator[Sample]:
    yield _flash(_dense_mask(MxDraws(), 6, 40), 1, torch.float16, 128, 128, [3, 3], [40, 40])
    yield _flash(_triangle(0, torch.uint8), 0, torch.bfloat16, 4, 16, [3, 2], [11, 5])


def mx() -> Iterator[Sample]:
    draw = MxDraws()
    for mode, keys, p_scale in ((1, 128, draw.uniform(1, low=2, high=16)), (0, 192, None)):
        table = _table([keys], 128)
        pages = table.numel()
        elements = [draw.fp8(3, 4, 64), draw.fp8(pages, 128, 2, 64), draw.fp8(pages, 128, 2, 64)]
        scales = [draw.e8m0(3, 4, 2), draw.e8m0(pages, 128, 2, 2), draw.e8m0(pages, 2, 2, 64, 2)]
        batch = (*_lengths([3], [keys]), _dense_mask(draw, 3, keys), table)
        yield Sample((*elements, *batch, *scales, p_scale, *_HEADS, mode), name=f"sparse_mode {mode}")


def prefill() -> Iterator[Sample]:
    draw = MxDraws()
    for layout, dtype, slots, width, value_width, mask_size, keys in (
        ("nd", torch.float16, 128, 64, 64, 2048, [70, 9]),
        ("nz", torch.bfloat16, 16, 48, 32, 0, [20, 9]),
    ):
        table = _table(keys, slots)
        query = draw.normal(5, 4, width, dtype=dtype)
        caches = [draw.normal(table.numel(), 2, slots, size, dtype=dtype) for size in (width, value_width)]
        batch = (*_lengths([0, 3, 5], keys), _triangle(mask_size, torch.int8), table)
        yield Sample((query, *caches, *batch, *_HEADS, slots, table.numel(), layout, 1), name=layout)
