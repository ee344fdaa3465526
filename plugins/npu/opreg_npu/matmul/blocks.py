"""Scales and offsets that cover an operand in blocks, and products of operands that are scaled so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_ascend.scales import packed_scale
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_dtype
from opreg_core.maths.mx import BLOCK, cdiv, decode_scales
from opreg_npu.matmul.operands import Operand, is_e8m0

PACKED = (torch.int64, torch.uint64)
# A panel of the weight is small enough to be multiplied while it is still in the cache.
_PANEL_ELEMENTS = 1 << 19


def scale_values(scale: Tensor) -> Tensor:
    """A float, packed or e8m0 scale as float32."""
    if scale.dtype in PACKED:
        return packed_scale(scale)
    return decode_scales(scale) if is_e8m0(scale) else scale.float()


class Blocks(NamedTuple):
    """Terms `[..., blocks along K, blocks of lines]`. Lines are a weight's columns, or a left operand's rows."""

    terms: Tensor
    depth: int
    lines: int = 1

    def by_line(self, count: int) -> Blocks:
        """The same as float32, with a term for each of `count` lines."""
        terms = scale_values(self.terms)
        if terms.shape[-1] == 1:
            terms = terms.expand(*terms.shape[:-1], count)
        elif self.lines > 1:
            terms = terms.repeat_interleave(self.lines, -1)[..., :count]
        return Blocks(terms, self.depth)

    def apply_(self, change: Callable[[Tensor, Tensor], object], values: Tensor, start: int = 0) -> None:
        """Change `values` `[..., K, lines from start on]` in place. The terms are by line."""
        terms = self.terms[..., start : start + values.shape[-1]]
        whole = values.shape[-2] // self.depth if terms.shape[-2] > 1 else 0
        if whole:
            body = values[..., : whole * self.depth, :].unflatten(-2, (whole, self.depth))
            change(body, terms[..., :whole, None, :])
        if whole * self.depth < values.shape[-2]:
            change(values[..., whole * self.depth :, :], terms[..., whole : whole + 1, :])


def block_size(name: str, length: int, count: int, given: int = 0, usual: int = 128) -> int:
    """The size at which `count` blocks cover `length`. `usual` wins over equal parts where both would do."""
    size = given or (1 if count == length else usual)
    if not given and count > 0 and length > 0 and cdiv(length, size) != count:
        size = cdiv(length, count)
    if cdiv(length, size) != count and (length > 0 or count > 1):
        raise ArgumentError(
            name, f"have {cdiv(length, size)} blocks of {size} along an axis of {length}", count
        )
    return size


def expect_batch(name: str, batch: Sequence[int], within: Sequence[int]) -> None:
    pairs = zip(reversed(batch), reversed(within), strict=False)
    if len(batch) > len(within) or any(size != wanted and size != 1 for size, wanted in pairs):
        raise ArgumentError(name, f"have batch axes that broadcast to {list(within)}", list(batch))


def channel_terms(name: str, terms: Tensor, columns: int) -> Tensor:
    """One term, or one for each column, as a vector."""
    if terms.numel() != 1 and not (terms.numel() == columns and any(size == columns for size in terms.shape)):
        raise ArgumentError(name, f"have 1 or N = {columns} elements", f"shape {list(terms.shape)}")
    return terms.reshape(terms.numel())


def group_blocks(name: str, terms: Tensor, weight: Operand, size: int = 0) -> Blocks:
    """Terms for the tensor, for each column, or `[groups, N]`. Without a `size` the groups are equal."""
    expect_dtype(name, terms, *FLOATS, *PACKED)
    if terms.numel() == 1 or terms.numel() == weight.columns or terms.dim() < 2:
        return Blocks(channel_terms(name, terms, weight.columns)[None], 1)
    groups = terms.shape[-2]
    if terms.shape[-1] != weight.columns or groups == 0 or (not size and weight.rows % groups):
        shape = f"[groups that divide K = {weight.rows}, {weight.columns}]"
        raise ArgumentError(name, f"have shape {shape}", list(terms.shape))
    expect_batch(name, terms.shape[:-2], weight.batch)
    return Blocks(terms, block_size(name, weight.rows, groups, size or weight.rows // groups))


def mx_blocks(name: str, scale: Tensor, operand: Operand, *, left: bool = False) -> Blocks:
    """e8m0 scales, whose blocks are in pairs if they have one axis more than their operand."""
    depth, lines = (operand.columns, operand.rows) if left else (operand.rows, operand.columns)
    count, pairs = cdiv(depth, BLOCK), cdiv(depth, 2 * BLOCK)
    paired = [lines, pairs, 2] if left else [pairs, lines, 2]
    terms = None
    if not is_e8m0(scale):
        raise ArgumentError(name, "be e8m0, in a one-byte dtype, beside another MX scale", scale.dtype)
    if scale.dim() == operand.stored.dim():
        terms = scale.view(torch.uint8).mT if left else scale.view(torch.uint8)
    elif list(scale.shape[-3:]) == paired:
        codes = scale.view(torch.uint8)
        terms = codes.flatten(-2).mT if left else codes.mT.flatten(-3, -2)
    if terms is None or terms.shape[-1] != lines or terms.shape[-2] not in (count, 2 * pairs):
        plain = [lines, count] if left else [count, lines]
        raise ArgumentError(name, f"end in the shape {paired}, or {plain} if unpaired", list(scale.shape))
    expect_batch(name, terms.shape[:-2], operand.batch)
    return Blocks(terms[..., :count, :], BLOCK)


def scaled_left(x: Operand, scale: Blocks | None) -> Tensor:
    values = x.values().to(torch.float32, copy=scale is not None and not x.per)
    if scale is not None:
        scale.by_line(x.rows).apply_(Tensor.mul_, values.mT)
    return values


def scaled_product(
    x: Tensor,
    weight: Operand,
    scale: Blocks,
    offset: Blocks | None = None,
    rounded_to: torch.dtype = torch.float32,
) -> Tensor:
    """Float32 `x @ ((weight + offset) * scale)`. The weight is decoded a panel at a time."""
    scale = scale.by_line(weight.columns)
    offset = None if offset is None else offset.by_line(weight.columns)
    # Each panel passes over all of `x`, so tall products take wider panels.
    width = max(_PANEL_ELEMENTS // max(weight.rows, 1), min(x.shape[-2], 512), 128) // 8 * 8
    parts = []
    for start in range(0, max(weight.columns, 1), width):
        panel = weight.values(start, start + width).float()
        if offset is not None:
            offset.apply_(Tensor.add_, panel, start)
            if rounded_to is torch.float16:
                panel = panel.half().float()
        scale.apply_(Tensor.mul_, panel, start)
        parts.append(x @ panel.to(rounded_to).float())
    return torch.cat(parts, -1)
