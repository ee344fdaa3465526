"""Sequence lengths, as host values. For kernels only: a meta must not read them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from opreg_core import ArgumentError


def differences(ends: Sequence[int]) -> list[int]:
    """The steps of cumulative lengths, which are end offsets without a leading 0. They may be negative."""
    return [after - before for before, after in pairwise((0, *ends))]


def from_cumulative(name: str, ends: Sequence[int], rows: int) -> list[int]:
    """The lengths of sequences packed into at most `rows` rows."""
    lengths = differences(ends)
    if lengths and min(lengths) < 0:
        raise ArgumentError(name, "be cumulative, so never decrease", list(ends))
    if lengths and ends[-1] > rows:
        raise ArgumentError(name, f"end within the tensor's {rows} rows", ends[-1])
    return lengths


def per_sequence(name: str, lengths: Sequence[int] | None, batch: int, rows: int | None) -> list[int]:
    """A length of at most `rows` for each sequence. No entry means all rows, and one serves all sequences."""
    if not lengths:
        return [rows or 0] * batch
    if len(lengths) == 1:
        lengths = [lengths[0]] * batch
    if len(lengths) < batch:
        raise ArgumentError(name, f"have one entry, or one for each of the {batch} sequences", list(lengths))
    lengths = list(lengths[:batch])
    if lengths and min(lengths) < 0:
        raise ArgumentError(name, "hold no negative length", min(lengths))
    if lengths and rows is not None and max(lengths) > rows:
        raise ArgumentError(name, f"hold no length above the tensor's {rows} rows", max(lengths))
    return lengths
