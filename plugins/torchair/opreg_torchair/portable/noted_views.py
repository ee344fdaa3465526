"""torch's functional wrapper notes a written view as a place in its base's storage. This reads those notes.

Nothing guards where an input starts in its storage, so a graph traced on `caches[0]` also runs on
`caches[1]`. Offsets are therefore taken from the start of the base.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import is_view, value_of

aten = torch.ops.aten


def notes_are_sound(graph: Graph) -> bool:
    """For a base with gaps or an offset, torch notes some views by the base's own layout and others by the
    layout of its functional copy, and does not say which."""
    notes = (
        view
        for node in graph.nodes
        if _torch.wrapped_op(node) is not None
        for view in _torch.tree_leaves(_torch.unwrap_arguments(node)[2])
    )
    if not any(hasattr(view, "storage_offset") or hasattr(view, "dim") for view in notes):
        return True
    inputs = map(value_of, graph.find_nodes(op="placeholder"))
    return all(_torch.is_dense(value) for value in inputs if isinstance(value, Tensor))


def rebuild_view(base: Node, note: Any) -> Node:
    if hasattr(note, "storage_offset"):
        layout = (list(note.size), list(note.stride), note.storage_offset)
        return base.graph.call_function(_strided, (base, *layout))
    if hasattr(note, "dim"):
        return base.graph.call_function(aten.slice.Tensor, (base, note.dim, note.start, note.end))
    return base


def count_offsets_from_bases(graph: Graph) -> None:
    """With dynamic shapes a note's offset is asked of a view at run time, so subtract the base's own."""
    if graph.find_nodes(op="call_function", target=aten.as_strided.default):
        return
    for query in graph.find_nodes(op="call_function", target=aten.sym_storage_offset.default):
        view = base = query.args[0]
        while is_view(base):
            base = base.args[0]
        if _torch.is_dense(value_of(base)):
            with graph.inserting_before(query):
                offsets = tuple(graph.call_function(query.target, (tensor,)) for tensor in (view, base))
            query.target, query.args = operator.sub, offsets


def _strided(base: Tensor, size: Sequence[int], stride: Sequence[int], offset: int) -> Tensor:
    return base.as_strided(size, stride, base.storage_offset() + offset)
