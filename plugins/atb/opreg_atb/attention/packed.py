"""Prefill without a cache: queries, keys and values are all packed, sequence after sequence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from opreg_atb.attention.calls import (
    Checked,
    Lengths,
    Names,
    by_heads,
    expect_floats,
    expect_queries_among_keys,
    expect_rows,
    head_size,
    kernel_and_meta,
    kv_head_count,
)
from opreg_atb.attention.compressed_masks import (
    ALIBI_FULL,
    ALIBI_LEFT,
    ALIBI_LINEAR,
    ALIBI_ROOT,
    PLAIN,
    TRIANGLE,
    Triangle,
    compressed_mask,
    full_alibi,
)
from opreg_atb.attention.masks import NO_MASK, Mask, PlainMask
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    INDICES,
    expect,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_writable,
    required,
)
from opreg_core.maths.attention import Packed, attend, pack, read_lengths

_DEFAULT_KERNEL, _HIGH_PRECISION, _FAST_EXPONENTIAL = range(3)
_TWO_ROWS = Names(query_lengths="seq_len[0]", key_lengths="seq_len[1]")


@dataclass(slots=True)
class _PackedCall:
    query: Tensor
    key: Tensor
    value: Tensor
    lengths: Lengths
    scale: float
    heads: int
    kv_heads: int
    out: Tensor
    mask: Mask = NO_MASK

    def __post_init__(self) -> None:
        query, heads = self.query, self.heads
        self.kv_heads = kv_heads = kv_head_count(heads, self.kv_heads)
        expect_floats("query", query)
        size = head_size("query", query, heads, "num_heads", may_merge=True)
        key_size = head_size("key", self.key, kv_heads, "num_kv_heads", may_merge=True)
        value_size = head_size("value", self.value, kv_heads, "num_kv_heads", may_merge=True)
        if key_size != size:
            raise ArgumentError(
                "key", f"have query's head size, {size}", f"{key_size} in {list(self.key.shape)}"
            )

        def shape(rows: int, count: int, width: int) -> tuple[int, ...]:
            return (rows, count, width) if query.dim() == 3 else (rows, count * width)

        expect("key", self.key, shape(self.key.shape[0], kv_heads, size), query.dtype)
        expect("value", self.value, shape(self.key.shape[0], kv_heads, value_size), query.dtype)
        expect("out", self.out, shape(query.shape[0], heads, value_size), query.dtype)
        expect_device(query.device, key=self.key, value=self.value, out=self.out)
        if isinstance(self.lengths, Tensor):
            if self.lengths.dim() != 1 and not (self.lengths.dim() == 2 and self.lengths.shape[0] == 2):
                raise ArgumentError("seq_len", "have shape [B] or [2, B]", list(self.lengths.shape))
            expect_dtype("seq_len", self.lengths, *INDICES)

    @property
    def batch(self) -> int:
        return self.lengths.shape[-1] if isinstance(self.lengths, Tensor) else len(self.lengths)

    def run(self) -> None:
        if isinstance(self.lengths, Tensor) and self.lengths.dim() == 2:
            query_lengths, key_lengths = (read_lengths("seq_len", row) for row in self.lengths)
        else:
            query_lengths = key_lengths = read_lengths("seq_len", self.lengths)
        expect_rows("query", self.query, sum(query_lengths), "seq_len")
        expect_rows("key", self.key, sum(key_lengths), "seq_len")
        expect_writable(out=self.out)
        spans = pack(query_lengths, key_lengths)
        if isinstance(self.mask, Triangle):
            expect_queries_among_keys(spans, _TWO_ROWS)
        causal, bias = self.mask.fit(spans)
        query, out = by_heads(self.query, self.heads), by_heads(self.out, self.heads)
        keys, values = Packed(by_heads(self.key, self.kv_heads)), Packed(by_heads(self.value, self.kv_heads))
        attend(query, keys, values, spans, scale=self.scale, out=out, causal=causal, bias=bias)


def _flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> Checked:
    call = _PackedCall(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out)
    call.mask = PlainMask(mask, query, call.batch)
    return call.run, None


def _unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
    *,
    kernel_type: int | None = _DEFAULT_KERNEL,
) -> Checked:
    expect_choice("kernel_type", kernel_type, (_DEFAULT_KERNEL, _FAST_EXPONENTIAL, None))
    return _PackedCall(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out).run, None


def _flash_attention_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Sequence[int],
    *,
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
    kernel_type: int = _DEFAULT_KERNEL,
    mask_type: int = ALIBI_FULL,
    scale_value: float = 1.0,
    num_heads: int = 0,
    num_kv_heads: int = 0,
    out: Tensor,
) -> Checked:
    expect_choice("kernel_type", kernel_type, (_DEFAULT_KERNEL, _HIGH_PRECISION, _FAST_EXPONENTIAL))
    expect_choice("mask_type", mask_type, (PLAIN, ALIBI_FULL, ALIBI_LINEAR, ALIBI_ROOT, ALIBI_LEFT))
    call = _PackedCall(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out)
    mask = required("mask", mask, "despite its default")
    if mask_type == PLAIN:
        call.mask = PlainMask(mask, query, call.batch, always_flags=kernel_type == _HIGH_PRECISION)
    elif mask_type == ALIBI_FULL:
        call.mask = full_alibi(mask, query, num_heads, call.batch)
    else:
        call.mask = compressed_mask(mask, slopes, query, num_heads, mask_type)
    return call.run, out


def _flash_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    mask_type: int | None = TRIANGLE,
    out: Tensor,
) -> Checked:
    expect_choice("mask_type", mask_type, (TRIANGLE, None))
    call = _PackedCall(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out)
    call.mask = Triangle(mask, query)
    return call.run, None


flash_attention, flash_attention_meta = kernel_and_meta(_flash_attention)
flash_attention_v2, flash_attention_v2_meta = kernel_and_meta(_flash_attention_v2)
flash_attention_v3, flash_attention_v3_meta = kernel_and_meta(_flash_attention_v3)
unpad, unpad_meta = kernel_and_meta(_unpad)
unpad_v2, unpad_v2_meta = unpad, unpad_meta
