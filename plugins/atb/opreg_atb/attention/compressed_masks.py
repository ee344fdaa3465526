"""Masks that are read in tiles of 128 positions. Keys in a later tile than their query are always hidden."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_atb.attention.calls import expect_floats
from opreg_atb.attention.masks import (
    FLAG_DTYPES,
    STRIP,
    Mask,
    Masking,
    check_values,
    expect_room,
    holds_flags,
    longest,
    wrong_shape,
)
from opreg_core.authoring.checks import expect_device, expect_shape, required
from opreg_core.maths import nz
from opreg_core.maths.attention import Span

TILE = 128
# The flash attention ops' mask types.
PLAIN, ALIBI_FULL, TRIANGLE, ALIBI_LINEAR, ALIBI_ROOT, ALIBI_LEFT = range(1, 7)


class _Grid:
    """Some queries against the key tiles that they can reach. Its tensors broadcast to `[rows, tiles, 128]`."""

    def __init__(self, span: Span, rows: slice, count: int, device: torch.device) -> None:
        first, stop = (span.keys - span.queries + row for row in (rows.start, rows.stop))
        self.count = min(count, -(-stop // TILE) * TILE)
        self.positions = torch.arange(first, stop, device=device)
        self.row_in_tile = self.positions % TILE
        self.key_tile = torch.arange(-(-self.count // TILE), device=device)[:, None]
        self.tiles_back = (self.positions // TILE)[:, None, None] - self.key_tile

    def pick(self, table: Tensor) -> Tensor:
        """Each query's row of a table `[128, 128]`."""
        return table[self.row_in_tile, None]

    def flat(self, bias: Tensor) -> Tensor:
        return bias.flatten(-2)[..., : self.count]


class Triangle(Mask):
    """The top-left 128 x 128 values apply within a query's own tile; earlier tiles are visible."""

    def __init__(self, mask: Tensor, query: Tensor) -> None:
        check_values(mask, query, *FLAG_DTYPES)
        shape = mask.shape
        self.is_tiled = len(shape) == 4 and shape[3] == STRIP
        leading = shape[:1] if self.is_tiled else shape[:-2]
        if (
            len(shape) < 2
            or any(size != 1 for size in leading)
            or shape[-2] < TILE
            or (shape[1] * STRIP if self.is_tiled else shape[-1]) < TILE
        ):
            raise wrong_shape(mask, "[128, 128] or [2048, 2048], which may be tiled as [1, S / 16, S, 16]")
        self.mask = mask

    def fit(self, spans: Sequence[Span]) -> Masking:
        if self.is_tiled:
            corner = nz.untile(self.mask[0, : TILE // STRIP, :TILE])
        else:
            corner = self.mask[..., :TILE, :TILE].reshape(TILE, TILE)
        if holds_flags(corner):
            corner = torch.zeros_like(corner, dtype=torch.float32).masked_fill_(corner.bool(), -torch.inf)
        if torch.equal(corner, torch.full_like(corner, -torch.inf).triu_(1)):
            return "end", None

        def bias(span: Span, rows: slice, count: int) -> Tensor:
            grid = _Grid(span, rows, count, corner.device)
            elsewhere = torch.zeros_like(grid.tiles_back, dtype=corner.dtype)
            elsewhere.masked_fill_(grid.tiles_back < 0, -torch.inf)
            return grid.flat(torch.where(grid.tiles_back == 0, grid.pick(corner), elsewhere))

        return None, bias


class AlibiTable(Mask):
    """Two 128 x 128 blocks of distances, for a query's own tile and the one before it, times `slopes`."""

    def __init__(self, mask: Tensor, slopes: Tensor, heads: int, mask_type: int) -> None:
        expect_shape("slopes", slopes, (heads,))
        expect_floats("slopes", slopes)
        expect_device(mask.device, slopes=slopes)
        self.mask, self.slopes, self.mask_type = mask, slopes, mask_type

    def fit(self, spans: Sequence[Span]) -> Masking:
        dtype = torch.promote_types(self.mask.dtype, torch.float32)
        own_block, earlier_block = self.mask[:, :TILE].to(dtype).split(TILE)
        slopes = self.slopes.to(dtype).view(-1, 1, 1, 1)

        def bias(span: Span, rows: slice, count: int) -> Tensor:
            grid = _Grid(span, rows, count, slopes.device)
            own, earlier = grid.pick(own_block), grid.pick(earlier_block)
            if self.mask_type == ALIBI_LINEAR:
                earlier = earlier + TILE * (grid.tiles_back - 1)
            elif self.mask_type == ALIBI_ROOT:
                earlier = (earlier.square() + TILE * (grid.tiles_back - 1)).sqrt_()
            distances = torch.where(grid.tiles_back == 0, own, earlier)
            if self.mask_type == ALIBI_LEFT:
                distances += TILE * grid.key_tile
            later = torch.zeros_like(grid.tiles_back, dtype=dtype).masked_fill_(
                grid.tiles_back < 0, -torch.inf
            )
            return grid.flat(torch.addcmul(later, slopes, distances.masked_fill_(grid.tiles_back < 0, 0)))

        return None, bias


class AlibiStrip(Mask):
    """The first 128 columns of each head's whole bias, which repeats along the diagonal."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def fit(self, spans: Sequence[Span]) -> Masking:
        expect_room(self.mask, "rows", self.mask.shape[1], longest(spans))
        return None, self.bias

    def bias(self, span: Span, rows: slice, count: int) -> Tensor:
        grid = _Grid(span, rows, count, self.mask.device)
        strip_rows = (grid.positions[:, None] - TILE * grid.key_tile.T).clamp_(min=0)
        return grid.flat(self.mask[:, strip_rows].masked_fill_(grid.tiles_back < 0, -torch.inf))


class FullAlibi(Mask):
    """Each head's whole bias, shared or for each sequence."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def fit(self, spans: Sequence[Span]) -> Masking:
        expect_room(self.mask, "rows and columns", min(self.mask.shape[-2:]), longest(spans))
        return None, self.bias

    def bias(self, span: Span, rows: slice, count: int) -> Tensor:
        mask = self.mask
        if mask.dim() == 4:
            mask = mask[span.number if len(mask) > 1 else 0]
        grid = _Grid(span, rows, count, mask.device)
        values = mask[:, rows, : grid.count]
        if rows.start // TILE == (rows.stop - 1) // TILE:
            return values
        return values.masked_fill(grid.flat((grid.tiles_back < 0).expand(-1, -1, TILE)), -torch.inf)


def _is_strip(mask: Tensor, heads: int) -> bool:
    return mask.dim() == 3 and mask.shape[0] == heads and mask.shape[2] == TILE


def full_alibi(mask: Tensor, query: Tensor, heads: int, batch: int) -> Mask:
    check_values(mask, query)
    if _is_strip(mask, heads):
        return AlibiStrip(mask)
    stacked = mask.dim() == 4 and (mask.shape[0] == batch or mask.shape[0] == 1)
    if not ((mask.dim() == 3 or stacked) and mask.shape[-3] == heads):
        shapes = f"[{heads}, S, S] or [{batch}, {heads}, S, S] for mask_type 2 (ALiBi, the default)"
        raise wrong_shape(mask, shapes)
    return FullAlibi(mask)


def compressed_mask(mask: Tensor, slopes: Tensor | None, query: Tensor, heads: int, mask_type: int) -> Mask:
    """A triangle, or an ALiBi table or strip."""
    if mask_type == TRIANGLE:
        return Triangle(mask, query)
    check_values(mask, query)
    slopes = required("slopes", slopes, "with a compressed ALiBi mask")
    if mask.shape == (2 * TILE, 2 * TILE):
        return AlibiTable(mask, slopes, heads, mask_type)
    if mask_type == ALIBI_LEFT:
        raise wrong_shape(mask, "[256, 256]")
    if not _is_strip(mask, heads):
        raise wrong_shape(mask, f"[256, 256] or [{heads}, S, 128]")
    return AlibiStrip(mask)
