"""Masks that hold a value for each query and key.

A mask object checks its tensors' shapes when it is made. `fit` checks them against the lengths, and
says how the attention core is to apply them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect_device, expect_dtype
from opreg_core.maths import nz
from opreg_core.maths.attention import Bias, Span

Masking: TypeAlias = tuple[Literal["end"] | None, Bias | None]

STRIP = 16
FLAG_DTYPES = (torch.bool, torch.int8, torch.uint8)


class Mask:
    """No mask: every query sees all the keys of its sequence."""

    def fit(self, spans: Sequence[Span]) -> Masking:
        return None, None


class Causal(Mask):
    def fit(self, spans: Sequence[Span]) -> Masking:
        return "end", None


NO_MASK, CAUSAL = Mask(), Causal()


def check_values(mask: Tensor, query: Tensor, *other_dtypes: torch.dtype) -> None:
    expect_dtype("mask", mask, query.dtype, *other_dtypes)
    expect_device(query.device, mask=mask)


def holds_flags(mask: Tensor) -> bool:
    """Whether the flash attention ops read any non-zero entry as "hidden", and do not add it."""
    return mask.dtype is torch.bfloat16 or mask.dtype in FLAG_DTYPES


def wrong_shape(mask: Tensor, shapes: str) -> ArgumentError:
    return ArgumentError("mask", f"have shape {shapes}", list(mask.shape))


def expect_room(mask: Tensor, what: str, size: int, needed: int) -> None:
    if size < needed:
        raise ArgumentError(
            "mask", f"have at least {needed} {what} for these lengths", f"shape {list(mask.shape)}"
        )


def longest(spans: Sequence[Span]) -> int:
    return max([span.keys for span in spans], default=0)


class _Matrices(Mask):
    """A stack of matrices `[M, R, C]` that may be tiled as `[M, C / 16, R, 16]`."""

    def __init__(self, mask: Tensor, *, is_tiled: bool) -> None:
        self.mask, self.is_tiled = mask, is_tiled

    def expect_size(self, rows: int, columns: int) -> None:
        shape = self.mask.shape
        expect_room(self.mask, "rows", shape[-2], rows)
        expect_room(self.mask, "columns", shape[1] * STRIP if self.is_tiled else shape[-1], columns)

    def window(self, matrices: Tensor, rows: slice, columns: int) -> Tensor:
        if self.is_tiled:
            return nz.untile(matrices[..., : -(-columns // STRIP), rows, :])[..., :columns]
        return matrices[..., rows, :columns]


class PlainMask(_Matrices):
    """One matrix for all sequences or one for each, indexed from the start of the sequence."""

    def __init__(self, mask: Tensor, query: Tensor, batch: int, *, always_flags: bool = False) -> None:
        check_values(mask, query, *FLAG_DTYPES)
        rank = mask.dim()
        stacked = rank == 3 or (rank == 4 and mask.shape[3] == STRIP)
        if rank != 2 and not (stacked and (mask.shape[0] == batch or mask.shape[0] == 1)):
            raise wrong_shape(mask, f"[S, S], [{batch}, S, S] or, tiled, [1 or {batch}, S / 16, S, 16]")
        super().__init__(mask, is_tiled=rank == 4)
        self.flags = always_flags or holds_flags(mask)

    def fit(self, spans: Sequence[Span]) -> Masking:
        self.expect_size(max([span.queries for span in spans], default=0), longest(spans))
        return None, self.bias

    def bias(self, span: Span, rows: slice, count: int) -> Tensor:
        mask = self.mask
        if mask.dim() > 2:
            mask = mask[span.number if len(mask) > 1 else 0]
        values = self.window(mask, rows, count)
        return values.bool() if self.flags else values


class TokenMask(_Matrices):
    """An additive row for each packed query row."""

    def __init__(self, mask: Tensor, query: Tensor) -> None:
        check_values(mask, query)
        if mask.dim() != 2 and not (mask.dim() == 4 and mask.shape[0] == 1 and mask.shape[3] == STRIP):
            raise wrong_shape(mask, "[T, S] or, tiled, [1, S / 16, T, 16]")
        super().__init__(mask, is_tiled=mask.dim() == 4)

    def fit(self, spans: Sequence[Span]) -> Masking:
        self.expect_size(sum(span.queries for span in spans), longest(spans))
        matrix = self.mask[0] if self.is_tiled else self.mask
        return None, lambda span, rows, count: self.window(matrix, span.packed(rows), count)


class DecodeAlibi(_Matrices):
    """An additive row for each head, shared or for each sequence that has keys."""

    def __init__(self, mask: Tensor, query: Tensor, heads: int, *, may_be_tiled: bool) -> None:
        check_values(mask, query)
        shape = mask.shape
        is_plain = len(shape) in (3, 4) and shape[-3] == heads and shape[-2] == 1
        is_tiled = (
            may_be_tiled and len(shape) == 4 and shape[2] == STRIP == shape[3] and shape[0] % heads == 0
        )
        if not (is_plain or is_tiled):
            tiled = f" or, tiled, [B * {heads} or {heads}, S / 16, 16, 16]" if may_be_tiled else ""
            raise wrong_shape(mask, f"[B, {heads}, 1, S] or [{heads}, 1, S]{tiled}")
        super().__init__(mask, is_tiled=not is_plain)
        self.heads = heads

    def fit(self, spans: Sequence[Span]) -> Masking:
        self.expect_size(1, longest(spans))
        stack = self.mask
        if self.is_tiled or stack.dim() == 3:
            stack = stack.unflatten(0, (len(stack) // self.heads, self.heads))
        if len(stack) == 1:
            stack = stack.expand(len(spans), *stack.shape[1:])
        expect_room(self.mask, "sequences", len(stack), len(spans))
        return None, lambda span, rows, count: self.window(stack[span.row], rows, count)
