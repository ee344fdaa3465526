"""Which keys lie near enough to a query to be seen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span

_PART_ROWS = 256


class Band(NamedTuple):
    """Query `i` sees the keys `p - before <= j <= p + after`, where `p` is `i`, or `i + L - Q` `from_end`.

    A bound may be negative, of any size, or None for no bound.
    """

    before: int | None = None
    after: int | None = None
    from_end: bool = False

    def diagonals(self, queries: int, keys: int) -> tuple[int, int]:
        """The least and the greatest visible `j - i`, clamped to `[-queries, keys]` so as not to overflow."""
        shift = keys - queries if self.from_end else 0
        low = -queries if self.before is None else max(-queries, min(keys, shift - self.before))
        high = keys if self.after is None else max(-queries, min(keys, shift + self.after))
        return low, high

    def reach(self, queries: int, keys: int, rows: slice) -> slice:
        """The keys that any of `rows` sees. The slice may be empty, but never runs backwards."""
        low, high = self.diagonals(queries, keys)
        start = max(0, min(keys, rows.start + low))
        return slice(start, max(start, min(keys, rows.stop + high)) if low <= high else start)

    def parts(self, span: Span) -> Iterator[Span]:
        """Cut a sequence into runs of queries, each with only the keys in its reach."""
        number, row, key_row, queries, keys = span[:5]
        for start in range(0, queries, _PART_ROWS):
            stop = min(start + _PART_ROWS, queries)
            seen = self.reach(queries, keys, slice(start, stop))
            if count := seen.stop - seen.start:
                yield Span(number, row + start, key_row + seen.start, stop - start, count, start, seen.start)

    def hidden(
        self, queries: int, keys: int, rows: slice, columns: slice, device: torch.device
    ) -> Tensor | None:
        """`[rows, columns]`, True outside the band; or None if the band covers them all."""
        low, high = self.diagonals(queries, keys)
        if low <= columns.start - rows.stop + 1 and columns.stop - 1 - rows.start <= high:
            return None
        shape, shift = (rows.stop - rows.start, columns.stop - columns.start), rows.start - columns.start
        visible = torch.ones(shape, dtype=torch.bool, device=device).triu_(low + shift).tril_(high + shift)
        return visible.logical_not_()
