"""Which rows go to which expert, and where each expert's tensors are."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import INDICES, expect, expect_choice
from opreg_core.maths.groups import group_edges

ENDS, COUNTS, SPARSE = 0, 1, 2
# An expert, its first row, and the row after its last.
Group = tuple[int, int, int]
# Either way, indexing gives one expert's tensor.
Experts = Tensor | Sequence[Tensor]


class GroupList(NamedTuple):
    values: Tensor | Sequence[int]
    layout: int

    @classmethod
    def checked(cls, values: Tensor | Sequence[int], layout: int | None, *layouts: int) -> GroupList:
        layout = layout or ENDS
        expect_choice("group_list_type", layout, layouts)
        if isinstance(values, Tensor):
            expect("group_list", values, ["groups", 2] if layout == SPARSE else ["groups"], *INDICES)
        return cls(values, layout)

    @property
    def length(self) -> int:
        return self.values.shape[0] if isinstance(self.values, Tensor) else len(self.values)

    def expect_experts(self, experts: int) -> None:
        if self.layout != SPARSE and self.length != experts:
            raise ArgumentError("group_list", f"have an entry for each of {experts} experts", self.length)

    def edges(self, rows: int) -> list[int]:
        """Where each group starts and the last one ends. Groups are cut off at `rows`."""
        values = self.values if isinstance(self.values, Tensor) else torch.tensor(self.values, device="cpu")
        edges = group_edges("group_list", values, sys.maxsize, running=self.layout == ENDS)
        return edges if edges[-1] <= rows else [min(edge, rows) for edge in edges]

    def filled(self, rows: int, experts: int) -> list[Group]:
        """The groups that have rows, in the order of those."""
        if self.layout != SPARSE:
            spans = enumerate(pairwise(self.edges(rows)))
            return [(expert, start, stop) for expert, (start, stop) in spans if start < stop]
        assert isinstance(self.values, Tensor)
        groups, start = [], 0
        for expert, count in self.values.tolist():
            if count == 0 or start >= rows:
                break
            if count < 0 or not 0 <= expert < experts:
                expected = f"pair an expert below {experts} with a count that is not negative"
                raise ArgumentError("group_list", expected, [expert, count])
            groups.append((expert, start, min(start + count, rows)))
            start += count
        return groups


def by_expert(name: str, tensors: Sequence[Tensor] | None, experts: int, *, stacked: bool) -> Experts | None:
    """A list of one stacked tensor or of one per expert. `stacked` decides where there is one expert."""
    if not tensors:
        return None
    first = tensors[0]
    if len(tensors) == 1 and first.dim() > 0 and first.shape[0] == experts and (stacked or experts != 1):
        return first
    if len(tensors) != experts:
        expected = f"be one tensor with a first size of {experts}, or {experts} tensors"
        raise ArgumentError(name, expected, f"shapes {[list(tensor.shape) for tensor in tensors]}")
    return tensors
