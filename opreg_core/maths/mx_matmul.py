"""Products of MX matrices, which are decoded a panel at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opreg_core.maths.groups import row_groups
from opreg_core.maths.mx import BLOCK, FP8, cdiv, decode_fp4, decode_fp8, decode_scales, is_fp4, scale_blocks_

# Each tile of the left operand decodes the right one anew, so tiles are large. Panels of the right one
# are small enough to be multiplied while they are still in the cache.
_TILE_ELEMENTS = 1 << 23
_PANEL_ELEMENTS = 1 << 19


def scale_shape(lines: int, depth: int, depth_first: bool = False) -> tuple[int, int, int]:
    """Scales are stored in pairs of blocks, and follow their operand's order."""
    pairs = cdiv(depth, 2 * BLOCK)
    return (pairs, lines, 2) if depth_first else (lines, pairs, 2)


def slices(start: int, stop: int, step: int) -> Iterator[slice]:
    """A range in pieces of at most `step`."""
    return (slice(at, min(at + step, stop)) for at in range(start, stop, step))


def row_tiles(start: int, stop: int, depth: int) -> Iterator[slice]:
    """Rows of `depth` elements, in pieces that are decoded together."""
    return slices(start, stop, max(_TILE_ELEMENTS // max(depth, 1), 1024))


@dataclass(frozen=True)
class MxMatrix:
    """Lines of `depth` elements (the rows of A or the columns of B), or a stack of such matrices.

    elements: FP8, or bytes of FP4 pairs, as (..., lines, depth), or (..., depth, lines) if `depth_first`.
    scales: bytes, (..., lines, blocks).
    """

    elements: Tensor
    scales: Tensor
    depth: int
    depth_first: bool = False

    @classmethod
    def of(cls, stored: Tensor, scales: Tensor, depth_first: bool = False) -> MxMatrix:
        """From an FP8 or FP4 tensor that has its logical shape."""
        *stack, rows, columns = stored.shape
        lines, depth = (columns, rows) if depth_first else (rows, columns)
        if is_fp4(stored):
            # The packed rows lie back to back, and the rest of the tensor is junk.
            shape = torch.Size((*stack, rows, cdiv(columns, 2)))
            stored = stored.view(torch.uint8).flatten()[: shape.numel()].view(shape)
        return cls.arranged(stored, scales, lines, depth, depth_first)

    @classmethod
    def arranged(
        cls, elements: Tensor, scales: Tensor, lines: int, depth: int, depth_first: bool = False
    ) -> MxMatrix:
        """From `elements` as this class holds them, and flat scales."""
        pairs = scales.view(torch.uint8).reshape(
            *elements.shape[:-2], *scale_shape(lines, depth, depth_first)
        )
        # Scales that run the same way in memory as their elements keep the multiplication vectorised.
        blocks = pairs.mT.flatten(-3, -2).mT if depth_first else pairs.flatten(-2)
        return cls(elements, blocks, depth, depth_first)

    @classmethod
    def packed(cls, weight: Tensor, scales: Tensor, lines: int, depth: int) -> MxMatrix:
        """From the bytes of `lines` rows of FP4 codes, of an even `depth`."""
        return cls.arranged(weight.reshape(lines, depth // 2), scales, lines, depth)

    def __getitem__(self, index: int | slice) -> MxMatrix:
        return replace(self, elements=self.elements[index], scales=self.scales[index])

    def decode(self, lines: slice) -> Tensor:
        """The real values of some lines, as float32 (..., lines, depth)."""
        if self.elements.dtype in FP8:
            values = decode_fp8((self.elements.mT if self.depth_first else self.elements)[..., lines, :])
        elif self.depth_first:
            skipped = lines.start % 2
            values = decode_fp4(self.elements[..., lines.start // 2 : cdiv(lines.stop, 2)])
            values = values[..., skipped : skipped + lines.stop - lines.start].mT
        else:
            values = decode_fp4(self.elements[..., lines, :])[..., : self.depth]
        return scale_blocks_(values, decode_scales(self.scales[..., lines, :]))

    def project(self, left: Tensor, out: Tensor) -> None:
        """Write the products of the float32 rows of `left` with each of these lines into `out`."""
        # Each panel passes over all of `left`, so tall products take wider panels.
        width = max(_PANEL_ELEMENTS // max(self.depth, 1), min(left.shape[-2], 512), 128)
        for columns in slices(0, out.shape[-1], width):
            if out.dim() == 2 and out.dtype == torch.float32:
                torch.mm(left, self.decode(columns).mT, out=out[:, columns])
            else:
                out[..., columns] = left @ self.decode(columns).mT


def multiply(left: MxMatrix, right: MxMatrix, out: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
    """Write the product's rows from `start` to `stop`, by default all, into those of `out`."""
    for rows in row_tiles(start, out.shape[-2] if stop is None else stop, left.depth):
        right.project(left.decode(rows), out[..., rows, :])
    return out


def multiply_stacks(left: MxMatrix, right: MxMatrix, out: Tensor) -> Tensor:
    """Multiply matrix by matrix, small ones many at a time."""
    count, rows, columns = out.shape
    for part in slices(0, count, max(_PANEL_ELEMENTS // max(max(rows, columns) * left.depth, 1), 1)):
        multiply(left[part], right[part], out[part])
    return out


def multiply_groups(left: MxMatrix, weights: MxMatrix, edges: Sequence[int], out: Tensor) -> Tensor:
    """Multiply each group of rows by its own matrix of `weights`. Rows in no group become zeros."""
    for group, rows in row_groups(edges, out):
        multiply(left, weights[group], out, rows.start, rows.stop)
    return out
