"""Gathering whole sequences out of paged caches."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_ascend import formats
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    INDICES,
    expect,
    expect_device,
    expect_rank,
    expect_shape,
    expect_writable,
)
from opreg_core.maths import nz
from opreg_core.maths.nz import is_strip
from opreg_core.maths.paged import Tokens, locate_tokens


def paged_cache_load_meta(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
) -> tuple[Tensor, Tensor]:
    _check(key_cache, value_cache, block_table, context_lens, seq_starts, cumsum, is_nz=False)
    return _new_results(key_cache, value_cache, torch.library.get_ctx().new_dynamic_size())


def paged_cache_load(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
) -> tuple[Tensor, Tensor]:
    _check(key_cache, value_cache, block_table, context_lens, seq_starts, cumsum, is_nz=False)
    tokens = _locate(key_cache, block_table, context_lens, seq_starts, cumsum)
    key, value = _new_results(key_cache, value_cache, tokens.stop)
    if tokens.start:
        key[: tokens.start] = value[: tokens.start] = 0
    return tokens.copy(key_cache, key), tokens.copy(value_cache, value)


def paged_cache_load_out_meta(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
    key: Tensor,
    value: Tensor,
) -> tuple[Tensor, Tensor]:
    expect_rank("key", key, 2, 3)
    is_nz = key.dim() == 2
    _check(key_cache, value_cache, block_table, context_lens, seq_starts, cumsum, is_nz=is_nz)
    for name, result, cache in (("key", key, key_cache), ("value", value, value_cache)):
        token = (cache.shape[1] * cache.shape[3],) if is_nz else cache.shape[2:]
        expect(name, result, ("N", *token), cache.dtype)
    expect_device(key_cache.device, key=key, value=value)
    return key, value


def paged_cache_load_out(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
    key: Tensor,
    value: Tensor,
) -> tuple[Tensor, Tensor]:
    if key.dim() != 2 and formats.is_nz(key_cache):
        raise ArgumentError("key", "be 2-D for caches in FRACTAL_NZ format", f"shape {list(key.shape)}")
    paged_cache_load_out_meta(
        key_cache,
        value_cache,
        block_table,
        context_lens,
        seq_starts=seq_starts,
        cumsum=cumsum,
        key=key,
        value=value,
    )
    expect_writable(key=key, value=value)
    if key.dim() == 2:
        key_cache, value_cache = nz.by_rows(key_cache), nz.by_rows(value_cache)
    tokens = _locate(key_cache, block_table, context_lens, seq_starts, cumsum)
    for name, result in (("key", key), ("value", value)):
        if len(result) < tokens.stop:
            raise ArgumentError(name, f"have the {tokens.stop} rows that context_lens asks for", len(result))
    return tokens.copy(key_cache, key), tokens.copy(value_cache, value)


def _check(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    seq_starts: Tensor | None,
    cumsum: bool,
    *,
    is_nz: bool,
) -> None:
    expect_rank("key_cache", key_cache, 4)
    if is_nz:
        expect_shape("value_cache", value_cache, (key_cache.shape[0], "H*Dv/C0", key_cache.shape[2], "C0"))
        for name, cache in (("key_cache", key_cache), ("value_cache", value_cache)):
            if not is_strip(cache):
                expected = f"be NZ, with a last size of {nz.strip_width(cache.dtype)}, when key is 2-D"
                raise ArgumentError(name, expected, f"shape {list(cache.shape)}")
    else:
        expect_shape("value_cache", value_cache, (*key_cache.shape[:2], "H", "Dv"))
    expect("block_table", block_table, ("B", "max_blocks"), *INDICES)
    batch = block_table.shape[0]
    expect("context_lens", context_lens, (batch + 1 if cumsum else batch,), *INDICES)
    if seq_starts is not None:
        expect("seq_starts", seq_starts, ("B",), *INDICES)
        if seq_starts.shape[0] < batch:
            raise ArgumentError("seq_starts", f"cover all {batch} sequences", seq_starts.shape[0])
    expect_device(key_cache.device, value_cache=value_cache, block_table=block_table)


def _new_results(key_cache: Tensor, value_cache: Tensor, rows: int | torch.SymInt) -> tuple[Tensor, Tensor]:
    return key_cache.new_empty((rows, *key_cache.shape[2:])), value_cache.new_empty(
        (rows, *value_cache.shape[2:])
    )


def _locate(
    pages: Tensor, table: Tensor, context_lens: Tensor, seq_starts: Tensor | None, cumsum: bool
) -> Tokens:
    first_row, lengths = _read_lengths(context_lens, cumsum)
    starts = [0] * len(lengths) if seq_starts is None else seq_starts[: len(lengths)].tolist()
    return locate_tokens(pages, table, lengths, starts, first_row)


def _read_lengths(context_lens: Tensor, cumsum: bool) -> tuple[int, list[int]]:
    """The first result row, and each sequence's length."""
    values = (torch.cat([context_lens[:1], context_lens.long().diff()]) if cumsum else context_lens).tolist()
    if values and min(values) < 0:
        expected = (
            "hold offsets that start at 0 or more and never fall" if cumsum else "hold no negative length"
        )
        raise ArgumentError("context_lens", expected, f"a step of {min(values)}" if cumsum else min(values))
    return (values[0], values[1:]) if cumsum else (0, values)
