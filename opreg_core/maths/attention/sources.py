"""Where keys and values come from. A source gives one sequence's tokens as `[L, Hk, D]`, in any dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeAlias

import torch
from torch import Tensor

from opreg_core.errors import ArgumentError
from opreg_core.maths.attention.batch import Span

Source: TypeAlias = Callable[[Span], Tensor]


class Packed:
    """Tokens `[T, Hk, D]`, sequence after sequence."""

    def __init__(self, tokens: Tensor) -> None:
        self.tokens = tokens

    def __call__(self, span: Span) -> Tensor:
        return self.tokens[span.key_row : span.key_row + span.keys]


class Padded:
    """Tokens `[B, S, Hk, D]`. A span's `key_row` counts within its own sequence."""

    def __init__(self, tokens: Tensor) -> None:
        self.tokens = tokens

    def __call__(self, span: Span) -> Tensor:
        return self.tokens[span.number, span.key_row : span.key_row + span.keys]


class PageTable:
    """The entries of a block table `[B or more, W]` that sequences of these lengths use, checked.

    `pages` is a cache `[N, slots, ...]`; only those two sizes count. The other entries may hold anything.
    `names` are the caller's names for the table and the lengths, for errors.
    """

    def __init__(
        self,
        table: Tensor,
        lengths: Sequence[int],
        pages: Tensor,
        names: tuple[str, str] = ("block_table", "context_lens"),
    ) -> None:
        page_count, self.page_size = pages.shape[:2]
        rows, width = table.shape
        if rows < len(lengths):
            raise ArgumentError(names[0], f"have a row for each of the {len(lengths)} sequences", rows)
        longest = max(lengths, default=0)
        if longest > width * self.page_size:
            room = f"{width} blocks of {self.page_size} tokens"
            raise ArgumentError(names[1], f"fit in a row of {names[0]} ({room})", f"a length of {longest}")
        self.table = table
        self.ids = _leading_entries(table, [self.pages_for(length) for length in lengths])
        for number, ids in enumerate(self.ids):
            if ids and (min(ids) < 0 or max(ids) >= page_count):
                column = next(column for column, page in enumerate(ids) if not 0 <= page < page_count)
                expected = f"hold block ids in [0, {page_count}) wherever it is used"
                raise ArgumentError(names[0], expected, f"{ids[column]} at [{number}, {column}]")

    def pages_for(self, length: int) -> int:
        return length and -(-length // self.page_size)


def _leading_entries(table: Tensor, counts: list[int]) -> tuple[tuple[int, ...], ...]:
    """The first `counts[i]` entries of each row, at a cost that follows their number."""
    # Slicing costs more than reading a small table whole, and picking entries more than a few spare ones.
    if table.numel() > 128:
        widest, total = max(counts, default=0), sum(counts)
        if len(counts) * widest > 2 * total + 2048:
            repeats = torch.tensor(counts, device=table.device)
            rows = torch.repeat_interleave(repeats, output_size=total)
            columns = torch.arange(total, device=table.device) - (repeats.cumsum(0) - repeats)[rows]
            entries = iter(table[rows, columns].tolist())
            return tuple([tuple(islice(entries, count)) for count in counts])
        table = table[: len(counts), :widest]
    return tuple([tuple(row[:count]) for row, count in zip(table.tolist(), counts, strict=False)])


class Paged:
    """Tokens in pages `[N, slots, Hk, D]`, with any strides.

    With `heads`, the sizes after the first two may be any that hold a token's `heads * D` numbers in order.
    """

    def __init__(self, pages: Tensor, table: PageTable, heads: int | None = None) -> None:
        self.pages = pages
        self.table = table
        self.heads = pages.shape[2] if heads is None else heads

    def __call__(self, span: Span) -> Tensor:
        page, slot = divmod(span.first_key, self.table.page_size)
        ids = self.table.table[span.number, page : self.table.pages_for(span.first_key + span.keys)]
        tokens = self.pages.index_select(0, ids.to(self.pages.device)).flatten(0, 1)[slot : slot + span.keys]
        return tokens.reshape(span.keys, self.heads, -1)


class Joined:
    """Several sources side by side: each head's channels are those of the first, then of the next."""

    def __init__(self, *parts: Source) -> None:
        self.parts = parts

    def __call__(self, span: Span) -> Tensor:
        parts = [part(span) for part in self.parts]
        if any(part.dtype.itemsize == 1 for part in parts):
            # torch promotes no 8-bit float.
            parts = [part.float() for part in parts]
        return torch.cat(parts, dim=-1)
