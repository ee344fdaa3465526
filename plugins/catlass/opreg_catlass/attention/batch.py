"""What all the attention ops share: packed queries, paged keys and the lengths that tie them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    INDICES,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
)
from opreg_core.maths.attention import Bias, PageTable, pack, read_lengths

QUERY_LENGTHS, KEY_LENGTHS = "actual_seq_lengths", "actual_seq_lengths_kv"
_HIDDEN = -3e38


def expect_like(query: Tensor, name: str, tensor: Tensor, *shape: int | str) -> None:
    expect_shape(name, tensor, shape)
    expect_dtype(name, tensor, query.dtype)
    expect_device(query.device, **{name: tensor})


def expect_query(name: str, query: Tensor, *dtypes: torch.dtype) -> None:
    expect_rank(name, query, 3)
    expect_dtype(name, query, *dtypes)
    if query.shape[1] == 0 or query.shape[2] == 0:
        raise ArgumentError(name, "have at least one head and one channel", f"shape {list(query.shape)}")


def expect_options(
    query: Tensor, key_heads: int, layout: str, num_heads: int, num_key_heads: int, sparse_mode: int
) -> None:
    expect_choice("input_layout", layout, ("TND",))
    expect_choice("sparse_mode", sparse_mode, (0, 1))
    if num_heads != query.shape[1]:
        raise ArgumentError("num_heads", f"be {query.shape[1]}, the query's heads", num_heads)
    if num_key_heads != key_heads:
        raise ArgumentError("num_key_value_heads", f"be {key_heads}, the keys' heads", num_key_heads)
    if num_key_heads == 0 or num_heads % num_key_heads != 0:
        raise ArgumentError("num_key_value_heads", f"divide num_heads = {num_heads}", num_key_heads)


def expect_batch(
    query: Tensor, query_lengths: Tensor, key_lengths: Tensor, block_table: Tensor, *, running: bool = False
) -> None:
    """The lengths are read on the host, so they may be on any device."""
    expect_rank(KEY_LENGTHS, key_lengths, 1)
    expect_shape(QUERY_LENGTHS, query_lengths, (key_lengths.shape[0] + int(running),))
    expect_rank("block_table", block_table, 2)
    expect_dtype(QUERY_LENGTHS, query_lengths, *INDICES)
    expect_dtype(KEY_LENGTHS, key_lengths, *INDICES)
    expect_dtype("block_table", block_table, *INDICES)
    expect_device(query.device, block_table=block_table)


def expect_dense_mask(query: Tensor, mask: Tensor) -> None:
    expect_shape("atten_mask", mask, (query.shape[0], "max Lk"))
    expect_dtype("atten_mask", mask, torch.uint8, torch.int8, torch.bool)
    expect_device(query.device, atten_mask=mask)


class Batch:
    """The sequences of one call, with the values of their lengths and block table checked.

    pages: a cache as (P, S, ...).
    running: `query_lengths` holds running totals after a leading 0.
    mask: the dense mask, if one applies.
    """

    def __init__(
        self,
        query: Tensor,
        pages: Tensor,
        query_lengths: Tensor,
        key_lengths: Tensor,
        block_table: Tensor,
        *,
        causal: bool = False,
        running: bool = False,
        mask: Tensor | None = None,
    ) -> None:
        queries, keys = read_lengths(QUERY_LENGTHS, query_lengths), read_lengths(KEY_LENGTHS, key_lengths)
        if running:
            queries = _differences(queries)
        self.rows = sum(queries)
        if self.rows > len(query):
            raise ArgumentError(QUERY_LENGTHS, f"cover at most the query's {len(query)} rows", self.rows)
        self.spans = pack(queries, keys)
        self.table = PageTable(block_table, keys, pages, ("block_table", KEY_LENGTHS))
        for span in self.spans:
            if causal and span.queries > span.keys:
                got = f"{span.keys} keys for {span.queries} queries at [{span.number}]"
                raise ArgumentError(KEY_LENGTHS, "give causal attention a key for each query", got)
            if mask is not None and span.keys > mask.shape[1]:
                expected = f"have a column for each of {max(keys)} keys"
                raise ArgumentError("atten_mask", expected, f"shape {list(mask.shape)}")
        self.bias = None if mask is None else _dense_bias(mask)

    def delegate(self, op: Callable[..., Tensor], arguments: Sequence[Any], at: int, width: int) -> Tensor:
        """Call the vendor with the index types that it reads, and zero what it leaves unwritten.

        `at` is the position of the query lengths, and `width` the number of value channels.
        """
        converted = list(arguments)
        for position, dtype in ((at, torch.int64), (at + 1, torch.int64), (6, torch.int32)):
            converted[position] = arguments[position].to(arguments[0].device, dtype)
        out = op(*converted)
        written = self.rows * out.shape[1] * width
        if written < out.numel():
            out.detach().view(-1)[written:] = 0
        return out


def _differences(totals: list[int]) -> list[int]:
    lengths = [stop - start for start, stop in pairwise(totals)]
    if totals[0] != 0 or min(lengths, default=0) < 0:
        raise ArgumentError(QUERY_LENGTHS, "hold running totals that start at 0 and never decrease", totals)
    return lengths


def _dense_bias(mask: Tensor) -> Bias:
    # A finite score, as on the device, keeps NaN out of a row or a tile of keys that is wholly hidden.
    return lambda span, rows, keys: mask[span.packed(rows), :keys].bool().float().mul_(_HIDDEN)
