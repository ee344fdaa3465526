"""torch's functional wrapper notes a written view as a place in storage. This says when that can be trusted.

A note is taken from the layout that the view had when it was made. It does not say how the base was laid out
then, and nothing guards where an input starts: a graph traced on `caches[0]` also runs on `caches[1]`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import Memory, value_of


class Layouts:
    """Every layout that a graph's tensors have, by shape. Each that a base ever had is among those of its shape."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._by_shape: dict[str, set[str]] = defaultdict(set)
        for value in filter(_torch.has_storage, _torch.tree_leaves(list(values))):
            self._by_shape[str(value.shape)].add(str((value.stride(), value.storage_offset())))

    def is_settled(self, base: Tensor) -> bool:
        """Whether a base starts its storage, has no gaps, and was never laid out otherwise."""
        return _torch.is_dense(base) and len(self._by_shape[str(base.shape)]) == 1


def wrapper_is_sound(node: Node, memory: Memory, layouts: Layouts) -> bool:
    """The wrapper copies each base apart, so of two in one memory only one would keep its write."""
    _, bases, views = _torch.unwrap_arguments(node)
    if any(memory.shared(*pair) for pair in combinations(bases, 2)):
        return False
    notes = filter(_torch.notes_a_view, _torch.tree_leaves(views))
    return all(
        not memory.is_addressed and layouts.is_settled(value_of(bases[note.base_index])) for note in notes
    )


def rebuild_view(base: Node, note: Any) -> Node:
    """A sound note was taken on a base that started its storage, so its offset counts from the base."""
    if hasattr(note, "storage_offset"):
        layout = (list(note.size), list(note.stride), note.storage_offset)
        return base.graph.call_function(_strided, (base, *layout))
    if hasattr(note, "dim"):
        return base.graph.call_function(torch.ops.aten.slice.Tensor, (base, note.dim, note.start, note.end))
    return base


def _strided(base: Tensor, size: Sequence[int], stride: Sequence[int], offset: int) -> Tensor:
    return base.as_strided(size, stride, base.storage_offset() + offset)
