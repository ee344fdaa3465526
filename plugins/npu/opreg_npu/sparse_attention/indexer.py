"""Choosing the keys that each query is to attend to."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect, expect_device
from opreg_npu.sparse_attention.batch import Batch, row_tiles


def prepare(call: Any) -> tuple[Batch, Tensor, Tensor]:
    """The checked call, and the results for queries that see no key."""
    query = call.query
    batch = Batch(
        *(query, call.key, call.layout_query, call.layout_key),
        *(call.actual_seq_lengths_query, call.actual_seq_lengths_key, call.block_table, call.sparse_mode),
        names=("layout_key", "actual_seq_lengths_key"),
    )
    expect("weights", call.weights, query.shape[:-1], *dict.fromkeys((query.dtype, torch.float32)))
    expect_device(query.device, weights=call.weights)
    if call.sparse_count <= 0:
        raise ArgumentError("sparse_count", "be positive", call.sparse_count)
    shape = (*query.shape[:-2], 1, call.sparse_count)
    values = query.new_full(shape if call.return_value else (0,), -torch.inf)
    return batch, query.new_full(shape, -1, dtype=torch.int32), values


def indexer_meta(call: Any) -> tuple[Tensor, Tensor]:
    return prepare(call)[1:]


def indexer(call: Any) -> tuple[Tensor, Tensor]:
    batch, indices, values = prepare(call)
    spans, table = batch.locate()
    source = batch.source(call.key, table)
    query, weights = call.query.flatten(0, -3), call.weights.flatten(0, -2)
    for span in spans:
        keys, count = source(span)[:, 0].float(), min(span.keys, call.sparse_count)
        positions = torch.arange(span.keys, device=keys.device)
        for own_rows in row_tiles(span, query.shape[1] * span.keys):
            rows, hidden = span.packed(own_rows), positions >= batch.visible(span, own_rows)
            scores = (weights[rows, None].float() @ (query[rows].float() @ keys.T).relu_())[:, 0]
            # A stable sort breaks ties by position, which also puts hidden keys last.
            best, order = scores.masked_fill_(hidden, -torch.inf).sort(descending=True, stable=True)
            indices.view(len(query), -1)[rows, :count] = order[:, :count].masked_fill(hidden[:, :count], -1)
            if call.return_value:
                values.view(len(query), -1)[rows, :count] = best[:, :count]
    return indices, values
