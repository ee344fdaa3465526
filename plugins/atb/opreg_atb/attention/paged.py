"""The checks and the work that all attention ops over a paged cache share."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from opreg_atb.attention.calls import (
    NAMES,
    Lengths,
    Names,
    by_heads,
    count_lengths,
    expect_floats,
    expect_queries_among_keys,
    expect_rows,
    head_size,
    kv_head_count,
)
from opreg_atb.attention.masks import NO_MASK, STRIP, Mask
from opreg_core import ArgumentError
from opreg_core.authoring.checks import INDICES, expect, expect_device, expect_dtype, expect_writable
from opreg_core.maths import nz
from opreg_core.maths.attention import Paged, PageTable, Span, attend, pack, read_lengths


@dataclass(slots=True)
class PagedCall:
    """A call under the ops' common names. Without query lengths, each sequence has one query.

    `values` is the value cache, or how many leading channels of the keys are the values.
    """

    query: Tensor
    key_cache: Tensor
    values: Tensor | int
    table: Tensor
    query_lengths: Lengths | None
    key_lengths: Lengths
    heads: int
    kv_heads: int
    scale: float
    out: Tensor
    names: Names = NAMES
    is_tiled: bool = False
    mask: Mask = NO_MASK

    def check(self, *, may_be_tiled: bool = True) -> PagedCall:
        """For decoding and chunked prefill: 3-D queries, 4-D caches, and maybe spare rows in `out`."""
        self.check_shapes(may_be_tiled=may_be_tiled)
        return self._check_floats()

    def check_shapes(self, *, may_be_tiled: bool) -> None:
        self.kv_heads = kv_heads = kv_head_count(self.heads, self.kv_heads)
        size = head_size("query", self.query, self.heads, "num_heads")
        shape = self.key_cache.shape
        if not (len(shape) == 4 and shape[2] == kv_heads and shape[3] == size):
            self.is_tiled = len(shape) == 4 and shape[3] == STRIP and shape[1] * STRIP == kv_heads * size
            if not (may_be_tiled and self.is_tiled):
                tiled = f" or, tiled, [N, {kv_heads * size} / 16, bs, 16]" if may_be_tiled else ""
                expected = f"have shape [N, bs, {kv_heads}, {size}]{tiled} to match num_kv_heads and query"
                raise ArgumentError("key_cache", expected, list(shape))

        value_size = self._value_size(shape, size)
        rows, out = self.query.shape[0], self.out.shape
        if len(out) != 3 or out[1] != self.heads or out[2] != value_size or out[0] < rows:
            raise ArgumentError("out", f"have shape [{rows} or more, {self.heads}, {value_size}]", list(out))
        self._check_batch()

    def check_prefix(self) -> PagedCall:
        """For prefill after a prefix: heads may be merged with their size, and values are as wide as keys."""
        names, kv_heads = self.names, kv_head_count(self.heads, self.kv_heads, self.names)
        self.kv_heads = kv_heads
        size = head_size("query", self.query, self.heads, names.heads, may_merge=True)
        assert isinstance(self.values, Tensor)
        for name, cache in ((names.key, self.key_cache), (names.value, self.values)):
            token = cache.shape[2:]
            if not (token == (kv_heads, size) if cache.dim() == 4 else token == (kv_heads * size,)):
                shapes = f"[N, bs, {kv_heads}, {size}] or [N, bs, {kv_heads * size}]"
                expected = f"have shape {shapes} to match {names.kv_heads} and query"
                raise ArgumentError(name, expected, list(cache.shape))
        if self.values.shape[:2] != self.key_cache.shape[:2]:
            expected = f"have the blocks of {names.key}, {list(self.key_cache.shape[:2])}"
            raise ArgumentError(names.value, expected, list(self.values.shape[:2]))
        self._check_batch()
        self._check_floats()
        expect(names.out, self.out, self.query.shape, self.query.dtype)
        return self

    def _value_size(self, keys: torch.Size, size: int) -> int:
        if not isinstance(self.values, Tensor):
            if not 0 < self.values <= size:
                raise ArgumentError("mla_vheadsize", f"be from 1 to the head size, {size}", self.values)
            return self.values
        shape = self.values.shape
        if len(shape) == 4 and shape[0] == keys[0] and shape[1] == keys[1] and shape[2] == keys[2]:
            if self.is_tiled and shape[3] == STRIP:
                return size
            if not self.is_tiled and shape[3] > 0:
                return shape[3]
        expected = f"have shape [{keys[0]}, {keys[1]}, {keys[2]}, {STRIP if self.is_tiled else 'Dv'}]"
        raise ArgumentError("value_cache", expected, list(shape))

    def _check_floats(self) -> PagedCall:
        dtype = self.query.dtype
        expect_floats("query", self.query)
        expect_dtype(self.names.key, self.key_cache, dtype)
        if isinstance(self.values, Tensor):
            expect_dtype(self.names.value, self.values, dtype)
        expect_dtype(self.names.out, self.out, dtype)
        return self

    def _check_batch(self) -> None:
        names = self.names
        batch = count_lengths(names.key_lengths, self.key_lengths)
        if self.query_lengths is not None:
            count = count_lengths(names.query_lengths, self.query_lengths)
            if count != batch:
                expected = f"have as many entries as {names.key_lengths} ({batch})"
                raise ArgumentError(names.query_lengths, expected, count)
        expect(names.table, self.table, ("B", "W"), *INDICES)
        expect_rows(names.table, self.table, batch, names.key_lengths)
        tensors = {names.key: self.key_cache, names.table: self.table, names.out: self.out}
        if isinstance(self.values, Tensor):
            tensors[names.value] = self.values
        expect_device(self.query.device, **tensors)

    def locate(self) -> tuple[list[Span], Paged, Paged | int]:
        """Check the lengths and block ids, and find each sequence's rows, keys and values."""
        names = self.names
        expect_writable(**{names.out: self.out})
        key_lengths = read_lengths(names.key_lengths, self.key_lengths)
        # A sequence without keys takes up no query row.
        if self.query_lengths is None:
            counts = [min(keys, 1) for keys in key_lengths]
        else:
            given = read_lengths(names.query_lengths, self.query_lengths)
            counts = [queries if keys else 0 for queries, keys in zip(given, key_lengths, strict=True)]
        spans = pack(counts, key_lengths)
        expect_queries_among_keys(spans, names)
        lengths_name = names.key_lengths if self.query_lengths is None else names.query_lengths
        expect_rows("query", self.query, sum(counts), lengths_name)

        key_pages = self._pages(self.key_cache)
        table = PageTable(self.table, key_lengths, key_pages, (names.table, names.key_lengths))
        keys = Paged(key_pages, table, self.kv_heads)
        if isinstance(self.values, Tensor):
            return spans, keys, Paged(self._pages(self.values), table, self.kv_heads)
        return spans, keys, self.values

    def _pages(self, cache: Tensor) -> Tensor:
        if self.is_tiled:
            return nz.by_rows(cache)
        return cache if cache.dim() == 4 else cache.unflatten(2, (self.kv_heads, -1))

    def run(self) -> None:
        spans, keys, values = self.locate()
        causal, bias = self.mask.fit(spans)
        query, out = by_heads(self.query, self.heads), by_heads(self.out, self.heads)
        attend(query, keys, values, spans, scale=self.scale, out=out, causal=causal, bias=bias)
