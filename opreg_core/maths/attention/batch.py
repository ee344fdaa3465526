"""Where each sequence of a ragged batch lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from opreg_core.errors import ArgumentError


class Span(NamedTuple):
    """One sequence: its place in the batch, its first packed query and key rows, and its lengths.

    A part of a sequence also counts the queries and keys before it, which its rows already skip.
    """

    number: int
    row: int
    key_row: int
    queries: int
    keys: int
    first_query: int = 0
    first_key: int = 0

    def packed(self, rows: slice) -> slice:
        """The packed rows of some of this sequence's queries."""
        return slice(self.row + rows.start, self.row + rows.stop)


def read_lengths(name: str, lengths: Tensor | Sequence[int]) -> list[int]:
    """Bring a 1-D tensor or list of lengths to the host, refusing negative ones."""
    values = lengths.tolist() if isinstance(lengths, Tensor) else list(lengths)
    if values and min(values) < 0:
        raise ArgumentError(name, "hold no negative length", min(values))
    return values


def pack(query_lengths: Sequence[int], key_lengths: Sequence[int]) -> list[Span]:
    """Lay sequences end to end. One without queries or without keys takes up its rows but gets no span."""
    spans = []
    row = key_row = 0
    for number, (queries, keys) in enumerate(zip(query_lengths, key_lengths, strict=True)):
        if queries and keys:
            spans.append(Span(number, row, key_row, queries, keys))
        row += queries
        key_row += keys
    return spans
