"""The sizes of a call, and the checks on them. Nothing here reads a value."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_choice,
    expect_dtype,
    expect_rank,
    required,
)
from opreg_npu.attention.layouts import PACKED, bnsd_sizes, layout_shape
from opreg_npu.infer_attention.forms import Arguments, Form

# A cache's layout goes by its rank, with blocks for a batch.
_CACHE_LAYOUTS = {3: "BSH", 4: "BNSD"}
_INT4_PER_INT32 = 8


class Sizes:
    """What follows from the query and the values alone, which is all that the results' shapes need.

    In a packed layout, `batch` is 1 and `rows` counts all tokens.
    """

    def __init__(self, form: Form, call: Arguments) -> None:
        heads, kv_heads = call.num_heads, call.num_key_value_heads or call.num_heads
        if heads <= 0:
            raise ArgumentError("num_heads", "be positive (numHeads should be greater than 0)", heads)
        if kv_heads < 0 or heads % kv_heads:
            raise ArgumentError("num_key_value_heads", f"divide the {heads} query heads", kv_heads)
        expect_choice("input_layout", call.input_layout, form.layouts)
        self.heads: int = heads
        self.kv_heads: int = kv_heads
        self.layout, _, out_layout = call.input_layout.partition("_")
        self.out_layout: str = out_layout or self.layout
        self.is_packed = self.layout in PACKED
        self.is_paged = call.block_table is not None
        self.batch, _, self.rows, self.width = bnsd_sizes("query", call.query, self.layout, heads)
        self.is_decode = form.decodes and not self.is_packed and self.rows == 1
        self.groups, self.key_rows, value_width = self.of_keys("value", call.value)
        self.value_width = value_width if value_width > 0 else self.width

    def of_keys(self, name: str, tensor: Tensor) -> tuple[int, int, int]:
        """The sequences or blocks of a tensor like the keys, the rows in each, and its head size."""
        if not self.is_paged:
            groups, _, rows, width = bnsd_sizes(name, tensor, self.layout, self.kv_heads)
        elif (rank := tensor.dim()) in _CACHE_LAYOUTS:
            groups, _, rows, width = bnsd_sizes(name, tensor, _CACHE_LAYOUTS[rank], self.kv_heads)
        else:
            expect_rank(name, tensor, 3, 4, 5)
            groups, heads, strips, rows, strip = tensor.shape
            if heads != self.kv_heads:
                expected = f"have shape [blocks, {self.kv_heads}, D / w, block_size, w]"
                raise ArgumentError(name, expected, list(tensor.shape))
            width = strips * strip
        return groups, rows, width * _INT4_PER_INT32 if tensor.dtype is torch.int32 else width

    def out_shape(self) -> list[int]:
        return layout_shape(self.out_layout, self.batch, self.heads, self.rows, self.value_width)

    def lse_shape(self) -> list[int]:
        return [self.rows, self.heads, 1] if self.is_packed else [self.batch, self.heads, self.rows, 1]


def check_keys(form: Form, call: Arguments, sizes: Sizes) -> None:
    if call.key.numel() > 0:
        _expect_like_values("key", call.key, sizes, sizes.width)
        if not sizes.is_paged and sizes.groups != sizes.batch:
            raise ArgumentError("key", f"have the query's {sizes.batch} sequences", sizes.groups)
        if call.value.numel() == 0:
            raise ArgumentError("value", "not be empty, since key is not", f"shape {list(call.value.shape)}")
    if not (form.is_fused or sizes.is_packed) and sizes.value_width != sizes.width:
        raise ArgumentError("value", f"have the query's head size, {sizes.width}", sizes.value_width)
    if sizes.is_packed:
        required("actual_seq_lengths", call.actual_seq_lengths or None, "in a packed layout")
        required("actual_seq_lengths_kv", call.actual_seq_lengths_kv or None, "in a packed layout")
    if sizes.is_paged:
        expect("block_table", call.block_table, ("B", "W"), *INDICES)
        required("actual_seq_lengths_kv", call.actual_seq_lengths_kv or None, "with block_table")
        if call.block_size != sizes.key_rows:
            raise ArgumentError("block_size", f"be that of the caches, {sizes.key_rows}", call.block_size)
    if call.query_rope is not None or call.key_rope is not None:
        _check_rope(call, sizes)


def _check_rope(call: Arguments, sizes: Sizes) -> None:
    query_rope = required("query_rope", call.query_rope, "with key_rope")
    key_rope = required("key_rope", call.key_rope, "with query_rope")
    width = bnsd_sizes("query_rope", query_rope, sizes.layout, sizes.heads)[3]
    shape = layout_shape(sizes.layout, sizes.batch, sizes.heads, sizes.rows, width)
    expect("query_rope", query_rope, shape, *((call.query.dtype,) if call.query.dtype in FLOATS else FLOATS))
    expect_dtype("key_rope", key_rope, query_rope.dtype)
    if call.key.numel() > 0:
        _expect_like_values("key_rope", key_rope, sizes, width)


def _expect_like_values(name: str, tensor: Tensor, sizes: Sizes, width: int) -> None:
    groups, rows, own_width = sizes.of_keys(name, tensor)
    if own_width != width:
        raise ArgumentError(
            name, f"have {sizes.kv_heads} heads of size {width}", f"shape {list(tensor.shape)}"
        )
    if groups != sizes.groups or rows != sizes.key_rows:
        expected = f"hold as many tokens as value, {sizes.groups} by {sizes.key_rows}"
        raise ArgumentError(name, expected, f"shape {list(tensor.shape)}")
