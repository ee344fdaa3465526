"""Turns the functional form of an assignment such as `cache[layer, slots] = keys` back into a write.

Functionalization computes the new value of the view, and then one new value for each tensor on the way
from that view to its base. Where the old base is no longer needed, one write to the view does it all.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import Memory, is_view, value_of

aten = torch.ops.aten

# Each takes (base, new value of the view, *the view's arguments).
_VIEW_OF_SCATTER: dict[Any, Any] = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_RESHAPES = {
    aten.view.default,
    aten.view.dtype,
    aten.alias.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
}
_OWN_INVERSES = {aten.t.default, aten.transpose.int}
# These copy a whole tensor to change a part of it, so they are worth restoring on temporaries too.
_PARTIAL_WRITES = {aten.index_put, aten.index_copy, aten.index_add, aten.index_fill, aten.scatter}
_NEED_ALIGNMENT = {aten.view.dtype, aten.view_as_complex.default}
_WIDEST_ELEMENT = torch.complex128.itemsize


def restore_aten_write(node: Node, memory: Memory) -> bool:
    """Returns whether the node has become a write in place."""
    if not memory.is_addressed and _restored(node, memory):
        return True
    if node.target is aten.copy.default and _only_scattered(node):
        # `aten.copy` clones the whole storage under a view, to keep strides that a scatter does not need.
        node.target = _filled_like
    return False


def _filled_like(template: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return torch.empty_like(template).copy_(source, non_blocking)


def _only_scattered(node: Node) -> bool:
    return all(user.target in _VIEW_OF_SCATTER and user.args[0] is not node for user in node.users)


def _restored(node: Node, memory: Memory) -> bool:
    view_op = _VIEW_OF_SCATTER.get(node.target)
    in_place = _torch.in_place_variant(node.target)
    written = node.args[0] if node.args else None
    if not (view_op or in_place) or not isinstance(written, Node) or not _same_type(written, node):
        return False
    base, chain = _way_to_base(written, node)
    worthwhile = view_op or len(chain) > 1 or _torch.packet(node.target) in _PARTIAL_WRITES
    if not (worthwhile or memory.holds_input(base)) or not _fits(chain[-1], base, memory):
        return False
    sources: list[Node] = []
    torch.fx.map_arg((node.args[1:], node.kwargs), sources.append)
    if any(memory.shared(base, source) for source in sources):
        return False
    if not memory.may_overwrite(base, chain[-1], node, spared=chain):
        return False

    graph = node.graph
    with graph.inserting_before(node):
        if view_op:
            view = graph.call_function(view_op, (written, *node.args[2:]), node.kwargs)
            created = [view, graph.call_function(aten.copy_.default, (view, node.args[1]))]
        else:
            created = [graph.call_function(in_place, node.args, node.kwargs)]
    memory.adopt(created, at=node)
    memory.replace(chain[-1], base)
    for link in reversed(chain):
        graph.erase_node(link)
    return True


def _fits(new: Node, base: Node, memory: Memory) -> bool:
    """Whether nobody could tell `base` from `new` by where its elements lie."""
    old_value, new_value = value_of(base), value_of(new)
    if not _torch.same_dense_layout(old_value, new_value):
        return False
    if base.op != "placeholder":
        # The value may leave the graph, and then its offset and the size of its storage show.
        return _torch.surely_equal(_placement(old_value), _placement(new_value))
    # An input such as `cache[1]` has an offset that its functional form may lack.
    aligned = _torch.surely_equal([old_value.storage_offset() * old_value.itemsize % _WIDEST_ELEMENT], [0])
    return aligned or not any(user.target in _NEED_ALIGNMENT for user in memory.users_of(new))


def _placement(tensor: torch.Tensor) -> tuple[Any, Any]:
    return tensor.storage_offset(), tensor.untyped_storage().nbytes()


def _way_to_base(view: Node, new_value: Node) -> tuple[Node, list[Node]]:
    """Climb from a view towards its base while the graph does nothing but carry the new value there."""
    chain = [new_value]
    while is_view(view):
        if view.target is not aten.detach.default:
            step, *others = chain[-1].users or [None]
            if step is None or others or not _undoes(step, view, chain[-1]):
                break
            chain.append(step)
        view = _parent(view)
    return view, chain


def _parent(view: Node) -> Node:
    source = view.all_input_nodes[0]
    return _parent(source) if view.target is operator.getitem else source


def _undoes(step: Node, view: Node, new_value: Node) -> bool:
    parent = _parent(view)
    if step.target in _VIEW_OF_SCATTER:
        return _same_part(step, view) and step.args[1] is new_value and _same_view(step.args[0], parent)
    if view.target in _OWN_INVERSES:
        return step.target is view.target and step.args[1:] == view.args[1:]
    if view.target is aten.permute.default and step.target is view.target:
        there: Any = view.args[1]
        back: Any = step.args[1]
        return [there[dim] % len(there) for dim in back] == list(range(len(there)))
    return view.target in _RESHAPES and step.target in _RESHAPES and _same_type(step, parent)


def _same_part(scatter: Node, view: Node) -> bool:
    if view.target is not operator.getitem:
        place = _VIEW_OF_SCATTER[scatter.target], scatter.args[2:], scatter.kwargs
        return place == (view.target, view.args[1:], view.kwargs)
    # One piece of `unbind` or `split` goes back as a row or as a slice.
    cut, index = view.all_input_nodes[0], view.args[1]
    given: Any = torch.fx.map_arg(scatter.args[2:], value_of)
    if cut.target is aten.unbind.int:
        undoing, dims = aten.select_scatter.default, cut.args[1:]
    else:
        undoing, dims = aten.slice_scatter.default, cut.args[2:]
    if scatter.target is not undoing or not isinstance(index, int):
        return False
    dim = operator.mod(dims[0] if dims else 0, value_of(_parent(view)).dim())
    if cut.target is aten.unbind.int:
        return _torch.surely_equal(given, (dim, index))
    sizes = [piece.size(dim) for piece in value_of(cut)[: index + 1]]
    return _torch.surely_equal(given, (dim, sum(sizes[:-1]), sum(sizes)))


def _same_view(first: Any, second: Any) -> bool:
    """Functionalization makes a view again each time that it needs one."""
    if first is second:
        return True
    return (
        is_view(first)
        and (first.target, first.args[1:], first.kwargs) == (second.target, second.args[1:], second.kwargs)
        and _same_view(first.args[0], second.args[0])
    )


def _same_type(first: Node, second: Node) -> bool:
    one, other = value_of(first), value_of(second)
    if not (isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)):
        return False
    return (one.dtype, one.device) == (other.dtype, other.device) and _torch.surely_equal(
        one.shape, other.shape
    )
