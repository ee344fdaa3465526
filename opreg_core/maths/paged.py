"""Addressing tokens in a paged cache.

Here `pages` is `[blocks, block_size, X, Y]`, with a token's numbers in order along the last two
dimensions: an ND cache as it is, or `nz.by_rows` of an NZ cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_core.errors import ArgumentError
from opreg_core.maths.indices import extremes
from opreg_core.maths.nz import strip_width

# With fewer elements than this, making wider views costs more than they save.
_WORTH_WIDENING = 1 << 12


def as_words(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the same bits as int64, if all allow it: a CPU indexes and transposes element by element."""
    for tensor in tensors:
        *outer, inner = tensor.stride()
        per_word = max(1, 8 // tensor.element_size())
        misaligned = inner != 1 or math.gcd(*outer, tensor.shape[-1], int(tensor.storage_offset())) % per_word
        if misaligned or not tensor.is_cpu:
            return tensors
    return tuple(tensor.view(torch.int64) for tensor in tensors)


class Slots:
    """Where a batch of tokens goes in caches shaped like `pages`, checked. Negative slots are padding."""

    __slots__ = ("_kept", "_slots")

    def __init__(self, name: str, slots: Tensor, pages: Tensor) -> None:
        self._kept: Tensor | None = None
        if slots.numel():
            blocks, block_size = pages.shape[:2]
            least, greatest = extremes(slots)
            if greatest >= blocks * block_size:
                expected = f"be below {blocks * block_size} ({blocks} blocks of {block_size} slots)"
                raise ArgumentError(name, expected, greatest)
            if least < 0:
                self._kept = (slots >= 0).nonzero().squeeze(1)
                slots = slots.index_select(0, self._kept)
        self._slots = slots.long()

    def store(self, tokens: Tensor, pages: Tensor) -> None:
        """Copy each token into its slot. The cost does not depend on the size of the cache."""
        if self._kept is not None:
            tokens = tokens.index_select(0, self._kept)
        _, block_size, *token_shape = pages.shape
        if tokens.shape[-1] != token_shape[-1] or tokens.dim() != len(token_shape) + 1:
            tokens = tokens.reshape(tokens.shape[0], *token_shape)
        if tokens.numel() >= _WORTH_WIDENING:
            tokens, pages = as_words(tokens, pages)
        if pages.dtype.itemsize == 1 and pages.is_floating_point():
            # torch has no indexed copy for 8-bit floats.
            tokens, pages = tokens.view(torch.uint8), pages.view(torch.uint8)
        if pages.is_contiguous():
            pages.flatten(0, 1).index_copy_(0, self._slots, tokens)
        else:
            pages.index_put_((self._slots // block_size, self._slots % block_size), tokens)

    def store_in_nz_order(self, tokens: Tensor, cache: Tensor) -> None:
        """Like `store`, for a cache `[blocks, block_size, 1, F]` that keeps this shape but is in NZ order."""
        if self._kept is not None:
            tokens = tokens.index_select(0, self._kept)
        block_size, width = cache.shape[1], strip_width(cache.dtype)
        strips, slots = cache.shape[3] // width, self._slots[:, None]
        # Each strip's number within its block. A strided cache has no view in which to count so.
        places = torch.arange(strips, device=slots.device) * block_size + slots % block_size
        cache[:, :, 0].unflatten(2, (strips, width)).index_put_(
            (slots // block_size, places // strips, places % strips),
            tokens.reshape(tokens.shape[0], strips, width),
        )


def apart(tokens: Tensor, *caches: Tensor) -> Tensor:
    """The tokens, copied if they lie in a cache that is about to be written, as when a block is moved."""
    memory = tokens.untyped_storage()
    for cache in caches:
        if cache.untyped_storage() is memory:
            return tokens.clone()
    return tokens


class Tokens(NamedTuple):
    """The block and row of each token, for the result rows from `start` to `stop`."""

    start: int
    stop: int
    blocks: Tensor
    rows: Tensor

    def copy(self, pages: Tensor, result: Tensor) -> Tensor:
        """Gather the tokens into their rows of `result`, and return it."""
        target = result[self.start : self.stop]
        if pages.is_contiguous() and target.is_contiguous():
            slots = self.blocks * pages.shape[1] + self.rows
            torch.index_select(pages.flatten(0, 1), 0, slots, out=target.view(len(target), *pages.shape[2:]))
        else:
            pages, target = as_words(pages, target)
            target.copy_(pages[self.blocks, self.rows].reshape(target.shape))
        return result


def locate_tokens(
    pages: Tensor,
    table: Tensor,
    lengths: Sequence[int],
    starts: Sequence[int],
    first_row: int = 0,
    names: tuple[str, str, str] = ("block_table", "context_lens", "seq_starts"),
) -> Tokens:
    """Find and check each sequence's tokens, from the beginning of the block that holds its start.

    `names` are the caller's names for the table, the lengths and the starts, for errors.
    """
    block_count, block_size = pages.shape[:2]
    room = table.shape[1] * block_size
    # A token's place in its table row, less its number among the tokens gathered.
    shifts, count = [], 0
    for first, length in zip(starts, lengths, strict=True):
        skipped = first - first % max(block_size, 1)
        if length and first < 0:
            raise ArgumentError(names[2], "hold no negative start", first)
        if length and skipped + length > room:
            expected = f"fit in a row of {names[0]} ({table.shape[1]} blocks of {block_size} tokens)"
            raise ArgumentError(names[1], expected, f"{length} tokens from token {skipped}")
        shifts.append(skipped - count)
        count += length
    shift, repeats = torch.tensor([shifts, lengths], dtype=torch.int64, device=table.device)
    sequences = torch.repeat_interleave(repeats, output_size=count)
    places = torch.arange(count, device=table.device) + shift[sequences]
    blocks = table[sequences, places // block_size].long()
    if count:
        least, greatest = extremes(blocks)
        if least < 0 or greatest >= block_count:
            expected = f"hold block ids in [0, {block_count}) wherever it is used"
            raise ArgumentError(names[0], expected, least if least < 0 else greatest)
    return Tokens(first_row, first_row + count, blocks, places % block_size)
