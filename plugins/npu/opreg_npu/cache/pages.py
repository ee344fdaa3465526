"""Copying tokens into and out of paged caches."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_ascend.formats import is_nz
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    INDICES,
    expect,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
    expect_writable,
)
from opreg_core.maths.indices import extremes
from opreg_core.maths.paged import Slots, apart
from opreg_npu.tensors import indexable, on_clones


def scatter_kv_meta(call: Any) -> None:
    _kv_pages(call)


def scatter_kv(call: Any) -> None:
    pages = _kv_pages(call)
    slots = Slots("slot_mapping", call.slot_mapping, pages[0])
    tokens = [apart(one, *pages) for one in (call.key, call.value)]
    for one, cache in zip(tokens, pages, strict=True):
        slots.store(one, cache)


def scatter_key_meta(call: Any) -> Tensor:
    return _pages("key", call.key, call.key_cache, call.slot_mapping, nz=False)


def scatter_key(call: Any) -> Tensor:
    cache = scatter_key_meta(call)
    Slots("slot_mapping", call.slot_mapping, cache).store(apart(call.key, cache), cache)
    return cache


def gather_kv_meta(call: Any) -> None:
    expect_shape("key_cache", call.key_cache, ("blocks", "block_size", "H", "D"))
    expect_shape("value_cache", call.value_cache, (*call.key_cache.shape[:2], "H", "D"))
    if call.key_cache.shape[1] == 0:
        raise ArgumentError("key_cache", "have a positive block size", f"shape {list(call.key_cache.shape)}")
    expect("key", call.key, ("N", *call.key_cache.shape[2:]), call.key_cache.dtype)
    expect("value", call.value, (call.key.shape[0], *call.value_cache.shape[2:]), call.value_cache.dtype)
    expect("block_tables", call.block_tables, ("B", "columns"), *INDICES)
    batch = call.block_tables.shape[0]
    expect("seq_lens", call.seq_lens, (batch + int(call.is_seq_lens_cumsum),), *INDICES)
    if call.seq_offset is not None:
        expect("seq_offset", call.seq_offset, (batch,), *INDICES)
    expect_device(
        call.key.device, **{name: one for name, one in vars(call).items() if isinstance(one, Tensor)}
    )
    expect_writable(key=call.key, value=call.value)


def gather_kv(call: Any) -> None:
    if is_nz(call.key_cache):
        raise ArgumentError(
            "key_cache", "be ND, since the portable kernel reads no other format", "FRACTAL_NZ"
        )
    gather_kv_meta(call)
    count, found, blocks, rows = _locate(call)
    gathered = [indexable(cache)[blocks, rows] for cache in (call.key_cache, call.value_cache)]
    for result, tokens in zip((call.key, call.value), gathered, strict=True):
        filled = indexable(result)[:count]
        if len(found) == count:
            filled.copy_(tokens)
        else:
            filled.zero_()[found] = tokens


scatter_kv_functional = on_clones(scatter_kv, "key_cache", "value_cache")
scatter_kv_functional_meta = on_clones(scatter_kv_meta, "key_cache", "value_cache")
gather_kv_functional = on_clones(gather_kv, "key", "value")
gather_kv_functional_meta = on_clones(gather_kv_meta, "key", "value")


def _kv_pages(call: Any) -> tuple[Tensor, Tensor]:
    expect_choice("cache_mode", call.cache_mode, ("PA_NZ", "Norm", None))
    nz = call.cache_mode == "PA_NZ"
    keys = _pages("key", call.key, call.key_cache, call.slot_mapping, nz)
    values = _pages("value", call.value, call.value_cache, call.slot_mapping, nz)
    if values.shape[:2] != keys.shape[:2]:
        expected = f"have the {keys.shape[0]} blocks of {keys.shape[1]} slots that key_cache has"
        raise ArgumentError("value_cache", expected, f"shape {list(call.value_cache.shape)}")
    return keys, values


def _pages(name: str, tokens: Tensor, cache: Tensor, slots: Tensor, nz: bool) -> Tensor:
    """The checked cache, as `[blocks, block_size, ...]`."""
    cache_name = f"{name}_cache"
    expect("slot_mapping", slots, ("T",), *INDICES)
    expect_shape(name, tokens, (slots.shape[0], "H", "D"))
    expect_dtype(cache_name, cache, tokens.dtype)
    expect_device(slots.device, **{name: tokens, cache_name: cache})
    expect_writable(**{cache_name: cache})
    _, heads, size = tokens.shape
    if not nz:
        expect_shape(cache_name, cache, ("blocks", "block_size", heads, size))
        return cache
    expect_rank(cache_name, cache, 4, 5)
    pages = cache.movedim(-2, 1)
    strips = cache.shape[1] * (cache.shape[2] if cache.dim() == 5 else 1)
    if strips * cache.shape[-1] != heads * size:
        expected = f"have shape [blocks, {heads * size} / C0, block_size, C0] under cache_mode='PA_NZ'"
        raise ArgumentError(cache_name, expected, list(cache.shape))
    return pages


def _locate(call: Any) -> tuple[int, Tensor, Tensor, Tensor]:
    """How many rows to fill; then those whose token is in the cache, with its block and its row there."""
    table, (block_count, block_size) = call.block_tables, call.key_cache.shape[:2]
    lengths = (call.seq_lens.diff() if call.is_seq_lens_cumsum else call.seq_lens).long()
    offsets = torch.zeros_like(lengths) if call.seq_offset is None else call.seq_offset
    for name, what, values in (("seq_lens", "length", lengths), ("seq_offset", "offset", offsets)):
        if values.numel() and (least := extremes(values)[0]) < 0:
            raise ArgumentError(name, f"give no negative {what}", least)
    ends = lengths.cumsum(0)
    count = min(int(lengths.sum()), call.key.shape[0])
    found = torch.arange(count, device=table.device)
    sequences = torch.searchsorted(ends, found, right=True)
    tokens = found - (ends - lengths)[sequences]
    columns = offsets[sequences] // block_size + tokens // block_size
    found = found[columns < table.shape[1]]
    blocks = table[sequences[found], columns[found]].long()
    in_cache = (blocks >= 0) & (blocks < block_count)
    found = found[in_cache]
    return count, found, blocks[in_cache], tokens[found] % block_size
