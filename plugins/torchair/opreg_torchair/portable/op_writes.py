"""Turns torch's functional wrapper around a custom op that writes back into a plain call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import Memory, value_of

aten = torch.ops.aten

# Key of `node.meta` on a restored call: whether none of the tensors that it writes is copied first.
IN_PLACE = "opreg_in_place"


def restore_op_write(node: Node, memory: Memory) -> None:
    """The wrapper gives the op's results, and then a new value for each base of a written argument."""
    graph, op = node.graph, _torch.wrapped_op(node)
    arguments, bases, views = _torch.unwrap_arguments(node)
    first_base = len(value_of(node)) - len(bases)
    picked = {user.args[1]: user for user in node.users}
    before = node.prev

    with graph.inserting_before(node):
        homes = []
        for index, base in enumerate(bases):
            free = not any(memory.shared(base, home) for home in homes) and memory.may_overwrite(
                base, picked.get(first_base + index), node
            )
            homes.append(base if free else graph.call_function(_torch.clone_preserve_strides, (base,)))

        def rebuild(view: Any) -> Any:
            if view is None or isinstance(view, list):
                return view and [rebuild(item) for item in view]
            return _view_of(homes[view.base_index], value_of(node)[first_base + view.base_index], view)

        arguments |= {name: rebuild(view) for name, view in views.items()}
        call = graph.call_function(op, *_torch.split_arguments(op, arguments))
        call.meta[IN_PLACE] = homes == list(bases)

        for index, user in picked.items():
            assert isinstance(index, int)
            if index < first_base:
                result = call if first_base == 1 else graph.call_function(operator.getitem, (call, index))
                memory.substitute(user, result)
            elif (home := homes[index - first_base]) is bases[index - first_base]:
                memory.replace(user, home)
            else:
                memory.substitute(user, home)
            graph.erase_node(user)

    created = []
    while (before := before.next) is not node:
        created.append(before)
    memory.adopt(created, at=node)
    graph.erase_node(node)


def keep_offsets_as_traced(graph: Graph) -> None:
    """With dynamic shapes a wrapper asks a view for its offset at run time. Make that offset count from
    where the view's base was when it was traced, as constant offsets do."""
    if any(node.target is aten.as_strided.default for node in graph.nodes):
        return
    for query in graph.find_nodes(op="call_function", target=aten.sym_storage_offset.default):
        view = base = query.args[0]
        while _torch.is_view_op(base.target) or _is_piece_of_view(base):
            base = base.args[0]
        if isinstance(start := value_of(base).storage_offset(), int):
            with graph.inserting_before(query):
                offsets = [graph.call_function(query.target, (tensor,)) for tensor in (view, base)]
                distance = graph.call_function(operator.sub, tuple(offsets))
            query.target, query.args = operator.add, (distance, start)


def _is_piece_of_view(node: Node) -> bool:
    return node.target is operator.getitem and _torch.is_view_op(node.all_input_nodes[0].target)


def _view_of(base: Node, traced: Tensor, view: Any) -> Node:
    """torch notes a view by its offset in the traced storage. Nothing guards where a base starts in its
    storage (think of `caches[layer]`), so the offset is made relative to the base."""
    start = traced.storage_offset()
    known_start = start if isinstance(start, int) else None
    if hasattr(view, "storage_offset"):
        layout = (list(view.size), list(view.stride), view.storage_offset)
        return base.graph.call_function(_strided, (base, *layout, known_start))
    if hasattr(view, "dim"):
        known_start = known_start if _torch.slices_count_from_storage() else 0
        if known_start == 0:
            return base.graph.call_function(aten.slice.Tensor, (base, view.dim, view.start, view.end))
        return base.graph.call_function(_sliced, (base, view.dim, view.start, view.end, known_start))
    return base


def _strided(
    base: Tensor, size: Sequence[int], stride: Sequence[int], offset: int, traced_start: int | None
) -> Tensor:
    shift = 0 if traced_start is None else base.storage_offset() - traced_start
    return base.as_strided(size, stride, offset + shift)


def _sliced(base: Tensor, dim: int, start: int, end: int, traced_start: int | None) -> Tensor:
    skipped = (base.storage_offset() if traced_start is None else traced_start) // base.stride(dim)
    return base.narrow(dim, start - skipped, end - start)
