"""Plans for attention of one query for each sequence over a paged cache, with no mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads

from opreg_core.authoring.checks import FLOATS
from opreg_cpu.views import Plan, address, allocator, native, sets_any, viewed, writable

_CAUSAL_FROM_END, _CAUSAL_MASK = 3, (2048, 2048)
# The fused op's arguments that its plan reads, and those that change nothing in a call that has one.
_KNOWN = (
    *("num_heads", "num_key_value_heads", "scale", "input_layout", "block_table", "out", "atten_mask"),
    *("sparse_mode", "actual_seq_lengths", "actual_seq_lengths_kv"),
    *("block_size", "inner_precise", "pre_tokens", "next_tokens", "workspace"),
)
_V2_NAMES = {
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
}


def paged_attention(*call: Any, workspace: Tensor | None = None) -> Plan:
    query, keys, values, kv_heads, heads, scale, table, lengths, out = call
    decode = _packing(kv_heads or heads, query, keys, values, table, lengths, out)

    def run(*call: Any, **_: Any) -> Any:
        return None if decode(scale, *call[:3], *call[6:]) else NotImplemented

    return decode and run


def paged_attention_mla(*call: Any) -> Plan:
    query, keys, kv_heads, _, scale, table, lengths, value_size, out = call
    decode = _packing(kv_heads, query, keys, keys[..., :value_size], table, lengths, out)

    def run(*call: Any) -> Any:
        query, keys, *_, table, lengths, _, out = call
        return None if decode(scale, query, keys, keys, table, lengths, out) else NotImplemented

    return decode and run


def paged_attention_v2(
    query: Tensor, keys: Tensor, table: Tensor, counts: Sequence[int], **named: Any
) -> Plan:
    if named.get("mask_type"):
        return None
    lengths, scale = table.new_tensor(counts, dtype=torch.int64), named.get("scale_value", 1.0)
    kv_heads = named.get("num_kv_heads") or named["num_heads"]
    decode = _packing(kv_heads, query, keys, named["value_cache"], table, lengths, named["out"])

    def run(query: Tensor, keys: Tensor, table: Tensor, _counts: Any, *, out: Tensor, **named: Any) -> Any:
        return (
            out if decode(scale, query, keys, named["value_cache"], table, lengths, out) else NotImplemented
        )

    return decode and run


def _packing(kv_heads: int, query: Tensor, keys: Tensor, *rest: Tensor) -> Any:
    """ATB's form, in which a sequence without keys has no row. Caches of another shape than this are tiled."""
    if query.dtype not in FLOATS or keys.shape[2:] != (kv_heads, query.shape[2]):
        return None
    return _decoder(query, keys, *rest, packs=True)


def _decoder(*tensors: Tensor | None, packs: bool) -> Any:
    """`decode(scale, query, keys, values, table, lengths, out)`, for tensors that are laid out like these."""
    function = native("decode", *tensors[:-1], writable(tensors[-1]))
    if function is None:
        return None
    return lambda scale, *tensors: function(get_num_threads(), scale, packs, *map(address, tensors))


def fused_v2(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Plan:
    return fused(query, key, value, **{_V2_NAMES.get(name, name): one for name, one in options.items()})


def fused(query: Tensor, key: Tensor, value: Tensor, **named: Any) -> Plan:
    heads, scale, layout = (
        named.get("num_heads", 1),
        named.get("scale", 1.0),
        named.get("input_layout", "BSH"),
    )
    table, out = named.get("block_table"), named.get("out")
    counts = _key_counts(query, layout, named.get("actual_seq_lengths"), named.get("actual_seq_lengths_kv"))
    if table is None or not counts or len(counts) != len(query) or sets_any(named, *_KNOWN):
        return None
    keys, values = (_by_slots(cache, named.get("num_key_value_heads") or heads) for cache in (key, value))
    are_floats = query.dtype is key.dtype is value.dtype and query.dtype in FLOATS
    if values is None or not (
        are_floats and _hides_nothing(named.get("atten_mask"), named.get("sparse_mode"))
    ):
        return None
    width, lengths = values.shape[3], query.new_tensor(counts, dtype=torch.int64)
    new_output = allocator(query.dtype, *query.shape[:-1], heads * width if layout == "BSH" else width)
    queries, result = (viewed(one, len(query), heads, -1) for one in (query, out[0] if out else new_output()))
    decode, new_lse = (
        _decoder(queries, keys, values, table, lengths, result, packs=False),
        allocator(torch.float32, 0),
    )

    def run(*tensors: Tensor, block_table: Tensor, out: Any = None, **_: Any) -> Any:
        output, lse = out or (new_output(), new_lse())
        return (output, lse) if decode(scale, *tensors, block_table, lengths, output) else NotImplemented

    return decode and run


def _hides_nothing(mask: Tensor | None, sparse_mode: int | None) -> bool:
    """The fixed causal mask, aligned with the end, shows a lone query every key."""
    if mask is None:
        return True
    return (
        sparse_mode == _CAUSAL_FROM_END and mask.shape[-2:] == _CAUSAL_MASK and mask.shape[:-2].numel() == 1
    )


def _key_counts(
    query: Tensor, layout: str, ends: Sequence[int] | None, key_counts: Sequence[int] | None
) -> list[int] | None:
    """The number of keys of each sequence, if each has one query."""
    rows, counts = len(query), list(key_counts or ())
    if layout == "TND":
        return counts[:rows] if list(ends or ()) == list(range(1, rows + 1)) else None
    if layout in ("BSH", "BSND", "BNSD") and query.shape[layout.index("S")] == 1:
        return counts * rows if len(counts) == 1 else counts[:rows]
    return None


def _by_slots(cache: Tensor, heads: int) -> Tensor | None:
    """A view `[blocks, slots, heads, D]`. A cache of five dimensions is tiled, and has none."""
    if cache.dim() == 3:
        return viewed(cache, *cache.shape[:2], heads, -1)
    return cache.transpose(1, 2) if cache.dim() == 4 else None
