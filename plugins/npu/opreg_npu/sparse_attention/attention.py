"""Attention over listed keys. Only those are read, so the cost does not follow the context's length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import INDICES, expect, expect_choice, expect_device, required
from opreg_core.maths.attention import Span
from opreg_npu.sparse_attention.batch import Batch, expect_filled, row_tiles

ABSORBED_MLA = 2


def prepare(call: Any) -> tuple[Batch, Tensor, Tensor, Tensor]:
    """The checked call, and the results for queries that see no key."""
    query, key = call.query, call.key
    batch = Batch(
        *(query, key, call.layout_query, call.layout_kv),
        *(call.actual_seq_lengths_query, call.actual_seq_lengths_kv, call.block_table, call.sparse_mode),
        names=("layout_kv", "actual_seq_lengths_kv"),
    )
    expect_choice("attention_mode", call.attention_mode, (ABSORBED_MLA,))
    if call.sparse_block_size <= 0:
        raise ArgumentError("sparse_block_size", "be positive", call.sparse_block_size)
    if call.value is not None:
        expect("value", call.value, key.shape, key.dtype)
    query_rope, key_rope = (
        required(name, getattr(call, name), "in attention_mode 2") for name in ("query_rope", "key_rope")
    )
    expect("query_rope", query_rope, (*query.shape[:-1], "Dr"), query.dtype)
    expect("key_rope", key_rope, (*key.shape[:-1], query_rope.shape[-1]), key.dtype)
    expect("sparse_indices", call.sparse_indices, (*query.shape[:-2], 1, "K"), *INDICES)
    expect_filled(sparse_indices=call.sparse_indices)
    if call.sinks is not None:
        expect("sinks", call.sinks, (query.shape[-2],), torch.float32)
    others = ("value", "query_rope", "key_rope", "sparse_indices", "sinks")
    expect_device(query.device, **{name: getattr(call, name) for name in others})
    shape = (*query.shape[:-3], 1, *query.shape[-3:-1]) if call.return_softmax_lse else (0,)
    peaks = query.new_zeros(shape, dtype=torch.float32)
    return batch, query.new_zeros(query.shape), peaks, torch.zeros_like(peaks)


def attention_meta(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    return prepare(call)[1:]


def attention(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    batch, out, peaks, sums = prepare(call)
    query, query_rope = call.query.flatten(0, -3), call.query_rope.flatten(0, -3)
    heads = query.shape[1]
    for rows, place, hidden in listed_keys(batch, call.sparse_indices, call.sparse_block_size):
        key = call.key[place].float()
        value = key if call.value is None or call.value is call.key else call.value[place].float()
        scores = query[rows].float() @ key.mT
        scores.baddbmm_(query_rope[rows].float(), call.key_rope[place].float().mT)
        scores.mul_(call.scale_value).masked_fill_(hidden[:, None], -torch.inf)

        peak = scores.amax(-1) if call.sinks is None else torch.maximum(scores.amax(-1), call.sinks)
        total = scores.sub_(peak[..., None]).exp_().sum(-1)
        if call.sinks is not None:
            total += (call.sinks - peak).exp_()
        empty = hidden.all(-1, keepdim=True)
        out.view(query.shape)[rows] = (
            (scores @ value).div_(total[..., None]).masked_fill_(empty[..., None], 0)
        )
        if call.return_softmax_lse:
            peaks.view(-1, heads)[rows] = peak.masked_fill_(empty, 0)
            sums.view(-1, heads)[rows] = total.masked_fill_(empty, 0)
    return out, peaks, sums


def listed_keys(
    batch: Batch, sparse_indices: Tensor, block: int
) -> Iterator[tuple[slice, tuple[Tensor | int, ...], Tensor]]:
    """For each tile of queries: their packed rows, the index of their listed keys, and which are dropped."""
    lists, (heads, width) = sparse_indices.flatten(0, -2), batch.query.shape[-2:]
    for span in batch.locate()[0]:
        entries = _entries(lists[span.packed(slice(0, span.queries))])
        for own_rows in row_tiles(span, entries.shape[1] * block * (width + heads)):
            positions, hidden = _listed(entries[own_rows], block, batch.visible(span, own_rows))
            yield span.packed(own_rows), _place(batch, span, positions), hidden


def _entries(lists: Tensor) -> Tensor:
    """Lists that hold only -1 after their first, cut to the longest."""
    ended = (lists == -1).cumsum(-1) > 0
    entries = lists[:, : max(1, int((~ended).sum(-1).max()))].long()
    entries = entries.masked_fill(ended[:, : entries.shape[1]], -1)
    if (least := int(entries.min())) < -1:
        raise ArgumentError("sparse_indices", "hold nothing below -1, which ends a list", least)
    return entries


def _listed(entries: Tensor, block: int, visible: Tensor) -> tuple[Tensor, Tensor]:
    """The positions of the listed keys, and which are dropped. Those repeat a kept one, so as to read no other."""
    positions = (entries[..., None] * block + torch.arange(block, device=entries.device)).flatten(1)
    hidden = (positions < 0) | (positions >= visible)
    kept = positions.masked_fill(hidden, 0).amax(-1, keepdim=True)
    return torch.where(hidden, kept, positions), hidden


def _place(batch: Batch, span: Span, positions: Tensor) -> tuple[Tensor | int, ...]:
    """An index that picks a sequence's tokens from any tensor like the keys."""
    if batch.table is not None:
        slots = batch.key.shape[1]
        return batch.table[span.number, positions // slots].long(), positions % slots, 0
    return (positions + span.key_row, 0) if batch.key_layout == "TND" else (span.number, positions, 0)
