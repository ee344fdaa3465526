"""Undoes functionalization wherever that changes no result, so that a cache write copies no cache."""

from __future__ import annotations

from torch.fx import Graph

from opreg_torchair import _torch
from opreg_torchair.portable.aten_writes import restore_aten_write
from opreg_torchair.portable.memory import Memory, is_write_back
from opreg_torchair.portable.op_writes import keep_offsets_as_traced, restore_op_write


def write_in_place(graph: Graph, *, inference: bool) -> None:
    """A write stays a copy only where the old value is still needed, or is not the graph's to change."""
    keep_offsets_as_traced(graph)
    memory = Memory(graph, inference=inference)
    for node in graph.nodes:
        if _torch.wrapped_op(node) is not None:
            restore_op_write(node, memory)
        elif is_write_back(node):
            if node.args[0] is node.args[1]:
                memory.substitute(node, node.all_input_nodes[0])
                graph.erase_node(node)
        elif _torch.is_aten(node.target):
            restore_aten_write(node, memory)
    for node in reversed(graph.nodes):
        if not node.users and _torch.is_view_op(node.target):
            graph.erase_node(node)
