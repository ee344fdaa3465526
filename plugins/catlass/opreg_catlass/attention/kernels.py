"""Paged attention: latent (MLA), causal, densely masked, and chunked prefill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_catlass.attention.batch import (
    Batch,
    expect_batch,
    expect_dense_mask,
    expect_like,
    expect_options,
    expect_query,
)
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS
from opreg_core.maths import nz
from opreg_core.maths.attention import Joined, Paged, attend

_NZ_STRIP = 16


class Call(NamedTuple):
    """The arguments that every op but `mla` starts with."""

    query: Tensor
    key: Tensor
    value: Tensor
    query_lengths: Tensor
    key_lengths: Tensor
    mask: Tensor
    block_table: Tensor

    def check(self, dtypes: tuple[torch.dtype, ...], *options: Any) -> None:
        """For pages (P, S, Hkv, D). The options are the layout, the two head counts and the sparse mode."""
        expect_query("query", self.query, *dtypes)
        expect_like(self.query, "key", self.key, "P", "S", "Hkv", self.query.shape[2])
        expect_like(self.query, "value", self.value, *self.key.shape)
        expect_options(self.query, self.key.shape[2], *options)
        expect_batch(self.query, self.query_lengths, self.key_lengths, self.block_table)

    def batch(self, **options: Any) -> Batch:
        return Batch(self.query, self.key, self.query_lengths, self.key_lengths, self.block_table, **options)


def mla_meta(query: Tensor, query_rope: Tensor, cache: Tensor, rope_cache: Tensor, *rest: Any) -> Tensor:
    expect_query("query_nope", query, *FLOATS)
    expect_like(query, "query_rope", query_rope, *query.shape[:2], "R")
    expect_like(query, "key_cache", cache, "P", "S", "Hkv", query.shape[2])
    expect_like(query, "key_rope_cache", rope_cache, *cache.shape[:3], query_rope.shape[2])
    expect_options(query, cache.shape[2], "TND", *rest[3:])
    expect_batch(query, *rest[:3])
    return query.new_empty(query.shape)


def mla(query: Tensor, query_rope: Tensor, cache: Tensor, rope_cache: Tensor, *rest: Any) -> Tensor:
    out = mla_meta(query, query_rope, cache, rope_cache, *rest).zero_()
    batch = Batch(query, cache, *rest[:3])
    joined = torch.cat([query, query_rope], -1)
    keys = Joined(*(Paged(part, batch.table) for part in (cache, rope_cache) if part.shape[3]))
    attend(joined, keys, query.shape[2], batch.spans, scale=joined.shape[2] ** -0.5, out=out)
    return out


def mla_on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    query, _, cache = arguments[:3]
    return Batch(query, cache, *arguments[4:7]).delegate(op, arguments, 4, query.shape[2])


def _attend(call: Call, batch: Batch, out: Tensor, *, causal: bool) -> None:
    keys, values = (Paged(pages, batch.table) for pages in (call.key, call.value))
    attend(
        call.query,
        keys,
        values,
        batch.spans,
        scale=call.query.shape[2] ** -0.5,
        out=out,
        causal="end" if causal else None,
        bias=batch.bias,
    )


def causal_meta(*arguments: Any) -> Tensor:
    call = Call(*arguments[:7])
    call.check(FLOATS, *arguments[7:])
    return call.query.new_empty(call.query.shape)


def causal(*arguments: Any) -> Tensor:
    out = causal_meta(*arguments).zero_()
    call, masked = Call(*arguments[:7]), arguments[-1] == 1
    _attend(call, call.batch(causal=masked), out, causal=masked)
    return out


def causal_on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    call = Call(*arguments[:7])
    return call.batch(causal=arguments[-1] == 1).delegate(op, arguments, 3, call.query.shape[2])


def masked_wrapper(
    op: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    mask = atten_mask.to(torch.uint8) if sparse_mode == 1 and isinstance(atten_mask, Tensor) else atten_mask
    tensors = (query, key, value, actual_seq_lengths, actual_seq_lengths_kv, mask, block_table)
    return op(*tensors, input_layout, num_heads, num_key_value_heads, sparse_mode)


def masked_meta(*arguments: Any) -> Tensor:
    out = causal_meta(*arguments)
    if arguments[-1] == 1:
        call = Call(*arguments[:7])
        expect_dense_mask(call.query, call.mask)
    return out


def masked_batch(*arguments: Any) -> Batch:
    call = Call(*arguments[:7])
    return call.batch(mask=call.mask if arguments[-1] == 1 else None)


def masked(*arguments: Any) -> Tensor:
    out = masked_meta(*arguments).zero_()
    _attend(Call(*arguments[:7]), masked_batch(*arguments), out, causal=False)
    return out


def masked_on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return masked_batch(*arguments).delegate(op, arguments, 3, arguments[0].shape[2])


def prefill_meta(*arguments: Any) -> Tensor:
    query, key, value, query_lengths, key_lengths, _, block_table = arguments[:7]
    layout, num_heads, num_key_heads, block_size, _, cache_layout, sparse_mode = arguments[7:]
    expect_query("query", query, *FLOATS)
    expect_like(query, "key", key, "P", "Hkv", "block_size", query.shape[2])
    if block_size != key.shape[2]:
        raise ArgumentError("block_size", f"be {key.shape[2]}, as key is (P, Hkv, block_size, D)", block_size)
    expect_like(query, "value", value, *key.shape[:3], "Dv")
    if not 0 < value.shape[3] <= query.shape[2]:
        raise ArgumentError("value", f"have from 1 to D = {query.shape[2]} channels", value.shape[3])
    for name, pages in (("key", key), ("value", value)):
        if cache_layout != "nd" and pages.shape[3] % _NZ_STRIP != 0:
            raise ArgumentError(name, "have a multiple of 16 channels in the NZ layout", pages.shape[3])
    expect_options(query, key.shape[1], layout, num_heads, num_key_heads, sparse_mode)
    expect_batch(query, query_lengths, key_lengths, block_table, running=True)
    out: Tensor = query.new_empty(query.shape)
    return out


def _slots_first(*arguments: Any) -> Call:
    """View heads-first pages as (P, S, Hkv, D), or as (P, S, Hkv, D / 16, 16) in the NZ layout."""
    call, cache_layout = Call(*arguments[:7]), arguments[-2]
    key, value = (
        (pages if cache_layout == "nd" else nz.by_rows(nz.as_tiled(pages, _NZ_STRIP))).transpose(1, 2)
        for pages in (call.key, call.value)
    )
    return call._replace(key=key, value=value)


def prefill(*arguments: Any) -> Tensor:
    out = prefill_meta(*arguments).zero_()
    call = _slots_first(*arguments)
    # The vendor sizes the result by D, but writes rows of Dv back to back.
    shape = torch.Size((*out.shape[:2], arguments[2].shape[3]))
    _attend(
        call, call.batch(causal=True, running=True), out.view(-1)[: shape.numel()].view(shape), causal=True
    )
    return out


def prefill_on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    batch = _slots_first(*arguments).batch(causal=True, running=True)
    return batch.delegate(op, arguments, 3, arguments[2].shape[3])
