"""Which keys each query sees, and with what bias: lengths, left padding, masks and `pse_shift`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_absent,
    expect_choice,
    expect_rank,
    expect_single,
    required,
)
from opreg_core.maths.attention import Band, Bias, Span, pack
from opreg_npu.attention.lengths import from_cumulative, per_sequence
from opreg_npu.attention.masks import TRIANGLE_MODES, band_of, expect_triangle, is_triangle
from opreg_npu.infer_attention.forms import Arguments
from opreg_npu.infer_attention.shapes import Sizes

MODES = (0, 1, 2, 3, 4)
_EVERYTHING = Band()


@dataclass(slots=True)
class Rule:
    """A band, an explicit mask `[B or 1, S, Sk]` and a bias `[B or 1, N, S, Sk]`."""

    band: Band = _EVERYTHING
    mask: Tensor | None = None
    shift: Tensor | None = None


def check_rule(call: Arguments, sizes: Sizes) -> Rule:
    """Reads no values, so the masks' last sizes are held against the lengths later."""
    mode, mask, rule = call.sparse_mode, call.atten_mask, Rule(shift=call.pse_shift)
    expect_choice("sparse_mode", mode, MODES)
    batch = len(call.actual_seq_lengths) if sizes.is_packed else sizes.batch
    if mask is None:
        if mode and not sizes.is_decode:
            required("atten_mask", mask, f"in sparse_mode {mode}")
    elif mode in TRIANGLE_MODES and (not sizes.is_decode or is_triangle(mask)):
        expect_triangle(mask, mode)
        rule.band = band_of(mode, call.pre_tokens, call.next_tokens)
    else:
        rule.mask = _explicit(mask, batch, sizes.is_decode)
        if not sizes.is_decode:
            rule.band = band_of(mode, call.pre_tokens, call.next_tokens)
    if rule.shift is not None:
        expect("pse_shift", rule.shift, ("B or 1", sizes.heads, "S", "Sk"), *FLOATS)
        _expect_batch("pse_shift", rule.shift, batch)
    if _pads_left(call, sizes):
        expect_single("kv_padding_size", call.kv_padding_size, *INDICES)
        if sizes.is_packed or mask is not None or rule.shift is not None:
            expect_absent("with a packed layout, a mask or pse_shift", kv_padding_size=call.kv_padding_size)
    return rule


def _explicit(mask: Tensor, batch: int, is_decode: bool) -> Tensor:
    expect_rank("atten_mask", mask, 2, 3, 4)
    if mask.dim() == 4:
        if mask.shape[1] != 1:
            raise ArgumentError("atten_mask", "have shape [B or 1, 1, S, Sk]", list(mask.shape))
        mask = mask[:, 0]
    elif mask.dim() == 2:
        mask = mask[:batch, None] if is_decode else mask[None]
    _expect_batch("atten_mask", mask, batch)
    return mask


def _expect_batch(name: str, tensor: Tensor, batch: int) -> None:
    if tensor.shape[0] != batch and tensor.shape[0] != 1:
        raise ArgumentError(name, f"be for one sequence or for all {batch}", f"one for {tensor.shape[0]}")


def _pads_left(call: Arguments, sizes: Sizes) -> bool:
    return call.kv_padding_size is not None and bool(call.actual_seq_lengths_kv) and not sizes.is_paged


def locate(call: Arguments, sizes: Sizes) -> tuple[list[Span], list[int]]:
    """The sequences that have both queries and keys, and every sequence's number of keys."""
    if sizes.is_packed:
        queries = from_cumulative("actual_seq_lengths", call.actual_seq_lengths, sizes.rows)
    else:
        given = None if sizes.is_decode else call.actual_seq_lengths
        queries = per_sequence("actual_seq_lengths", given, sizes.batch, sizes.rows)
    name, given, batch = "actual_seq_lengths_kv", call.actual_seq_lengths_kv, len(queries)
    if sizes.is_packed and len(given) < batch:
        raise ArgumentError(name, f"have an entry for each of the {batch} sequences", given)
    if sizes.is_packed and not sizes.is_paged:
        keys = from_cumulative(name, given[:batch], sizes.key_rows)
    else:
        keys = per_sequence(name, given, batch, None if sizes.is_paged else sizes.key_rows)
    if sizes.is_packed:
        return pack(queries, keys), keys

    end = None
    if _pads_left(call, sizes):
        padding = max(0, call.kv_padding_size.item())
        end = sizes.key_rows - padding
        if end < max(keys, default=0):
            raise ArgumentError(
                "kv_padding_size", f"leave {max(keys)} of the {sizes.key_rows} key rows", padding
            )
    spans = [
        Span(number, number * sizes.rows, 0 if end is None else end - length, count, length)
        for number, (count, length) in enumerate(zip(queries, keys, strict=True))
        if count and length
    ]
    return spans, keys


def fit(
    rule: Rule, spans: list[Span], device: torch.device
) -> tuple[list[Span], Literal["start", "end"] | None, Bias | None]:
    """The rule in the attention core's terms: spans, causal order and bias."""
    band, window = rule.band, None
    for name, tensor in (("atten_mask", rule.mask), ("pse_shift", rule.shift)):
        if tensor is not None and spans:
            needed = max(span.queries for span in spans), max(span.keys for span in spans)
            if tensor.shape[-2] < needed[0] or tensor.shape[-1] < needed[1]:
                expected = f"cover {needed[0]} queries and {needed[1]} keys"
                raise ArgumentError(name, expected, f"{tensor.shape[-2]} and {tensor.shape[-1]}")
    causal: Literal["start", "end"] | None = None
    if not (_is_unbounded(band.before, spans) and (band.after == 0 or _is_unbounded(band.after, spans))):
        wholes = {span.number: span for span in spans}
        spans = [part for span in spans for part in band.parts(span)]
        # A lone query's part holds just the keys that it sees.
        window = wholes if any(span.queries > 1 for span in spans) else None
    elif band.after == 0:
        causal = "end" if band.from_end else "start"
    if window is None and rule.mask is None and rule.shift is None:
        return spans, causal, None
    return spans, causal, _Bias(rule, window, device)


def _is_unbounded(bound: int | None, spans: list[Span]) -> bool:
    return bound is None or all(bound >= span.queries + span.keys for span in spans)


@dataclass(slots=True)
class _Bias:
    """`wholes` has the sequences that the spans are parts of, if the band is ours to apply."""

    rule: Rule
    wholes: dict[int, Span] | None
    device: torch.device

    def __call__(self, span: Span, own_rows: slice, count: int) -> Tensor:
        rows = slice(span.first_query + own_rows.start, span.first_query + own_rows.stop)
        columns = slice(span.first_key, span.first_key + count)
        mask, shift, hidden = self.rule.mask, self.rule.shift, None
        if self.wholes is not None:
            whole = self.wholes[span.number]
            hidden = self.rule.band.hidden(whole.queries, whole.keys, rows, columns, self.device)
        if mask is not None:
            masked = mask[span.number % len(mask), rows, columns] != 0
            hidden = masked if hidden is None else hidden.logical_or_(masked)
        if shift is not None:
            shift = shift[span.number % len(shift), :, rows, columns]
            return shift if hidden is None else shift.masked_fill(hidden, -torch.inf)
        if hidden is None:
            return torch.zeros(rows.stop - rows.start, count, dtype=torch.bool, device=self.device)
        return hidden
