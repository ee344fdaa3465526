"""Undoes functionalization where that provably changes no result, so that a cache write copies no cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch.fx import Graph, Node

from opreg_torchair import _torch
from opreg_torchair.portable.aten_writes import restore_aten_write
from opreg_torchair.portable.memory import Memory, is_view, is_write_back, value_of
from opreg_torchair.portable.noted_views import Layouts, wrapper_is_sound
from opreg_torchair.portable.op_writes import restore_op_write


def is_sound(graph: Graph, eager_values: Iterable[Any] = (), *, writes_inputs: bool = False) -> bool:
    """Whether a functional graph surely means what the program meant, wherever its inputs start.

    `eager_values` are the program's tensors as they are laid out without functionalization.
    """
    memory = Memory(graph, inference=False)
    if writes_inputs and memory.is_addressed:
        return False
    # The functional form of any other input is laid out anew, and then `reshape` may alias where it copied.
    written = (value_of(node.all_input_nodes[0]) for node in graph.nodes if is_write_back(node))
    if not all(map(_torch.is_contiguous, written)):
        return False
    wrappers = [node for node in graph.nodes if _torch.wrapped_op(node) is not None]
    layouts = Layouts([*eager_values, *map(value_of, graph.nodes)] if wrappers else ())
    return all(wrapper_is_sound(node, memory, layouts) for node in wrappers)


def write_in_place(graph: Graph, *, inference: bool) -> dict[Node, bool]:
    """Returns each write of a sound functional graph, and whether it is now in place."""
    memory = Memory(graph, inference=inference)
    writes = {}
    for node in graph.nodes:
        if _torch.wrapped_op(node) is not None:
            writes[node] = restore_op_write(node, memory)
        elif is_write_back(node):
            writes[node] = node.args[0] is node.args[1]
            if writes[node]:
                memory.substitute(node, node.all_input_nodes[0])
                graph.erase_node(node)
        elif _torch.is_aten(node.target) and restore_aten_write(node, memory):
            writes[node] = True
    for node in reversed(graph.nodes):
        if not node.users and is_view(node):
            graph.erase_node(node)
    return writes
