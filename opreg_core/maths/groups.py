"""Group lists, which split a matmul's rows or depth into consecutive groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from torch import Tensor

from opreg_core.errors import ArgumentError


def group_edges(
    name: str, group_list: Tensor, size: int, axis: str = "M", *, running: bool = False
) -> list[int]:
    """Where each group starts along `axis`, and where the last one ends, from sizes or running totals."""
    values = group_list.tolist()
    edges = [0, *(values if running else accumulate(values))]
    for group, (start, stop) in enumerate(pairwise(edges)):
        if stop < start:
            expected = "hold running totals that never decrease" if running else "hold no negative size"
            raise ArgumentError(name, expected, f"{values[group]} at [{group}]")
    if edges[-1] > size:
        kind = "running totals" if running else "sizes"
        raise ArgumentError(
            name, f"hold {kind} that cover at most {axis} = {size}", f"a total of {edges[-1]}"
        )
    return edges


def row_groups(edges: Sequence[int], out: Tensor) -> Iterator[tuple[int, slice]]:
    """The index and rows of each group that has rows. Rows of `out` in no group become zeros."""
    out[edges[-1] :] = 0
    for group, (start, stop) in enumerate(pairwise(edges)):
        if start < stop:
            yield group, slice(start, stop)
