"""Undoes functionalization wherever that changes no result, so that a cache write copies no cache."""

from __future__ import annotations

from torch.fx import Graph, Node

from opreg_torchair import _torch
from opreg_torchair.portable.aten_writes import restore_aten_write
from opreg_torchair.portable.memory import Memory, is_view, is_write_back
from opreg_torchair.portable.noted_views import count_offsets_from_bases
from opreg_torchair.portable.op_writes import restore_op_write


def write_in_place(graph: Graph, *, inference: bool) -> dict[Node, bool]:
    """Returns each write of the functional graph, and whether it is now in place.

    A write stays a copy only where the old value is still needed, or is not the graph's to change.
    """
    count_offsets_from_bases(graph)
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
