"""Makes a graph's calls cheap. `torch.ops.aten.view.default(x, size)` costs several times `x.view(size)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import is_view

# Overloads that the Tensor method of their name reaches when it is given the same arguments.
_METHOD_OVERLOADS = """
    view t transpose.int permute select.int unsqueeze squeeze.dim expand split_with_sizes unbind.int clone
    add.Tensor sub.Tensor mul.Tensor mul.Scalar div.Tensor div.Scalar pow.Tensor_Scalar neg
    add_.Tensor mul_.Tensor copy_ rsqrt sqrt exp sin cos tanh sigmoid relu
    mean.dim sum.dim_IntList argmax mm bmm addmm index_select index_copy_ new_empty new_zeros
"""
_METHODS = {
    getattr(getattr(torch.ops.aten, method), overload or "default"): method
    for method, _, overload in (name.partition(".") for name in _METHOD_OVERLOADS.split())
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.cat.default: torch.cat,
    torch.ops.aten.empty_like.default: torch.empty_like,
    torch.ops.aten.empty.memory_format: torch.empty,
    torch.ops.aten.silu.default: _torch.silu,
}


def use_cheap_calls(graph: Graph) -> None:
    """This is the last pass: afterwards the graph no longer says which overloads it calls."""
    _make_views_once(graph)
    for node in graph.nodes:
        if not _torch.is_op(node.target):
            continue
        if node.target in _METHODS and _starts_with_tensor(node):
            node.op, node.target = "call_method", _METHODS[node.target]
        else:
            node.target = _FUNCTIONS.get(node.target) or _torch.direct_call(node.target)


def _make_views_once(graph: Graph) -> None:
    """Functionalization makes a view again after each write. A result stays an object of its own."""
    first: dict[object, Node] = {}
    for node in graph.nodes:
        if is_view(node) and not node.kwargs and all(user.op != "output" for user in node.users):
            earlier = first.setdefault((node.target, node.args), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def _starts_with_tensor(node: Node) -> bool:
    """An overload also takes a number for a tensor, and a number has no tensor methods."""
    first = node.args[0]
    return isinstance(first, Node) and isinstance(first.meta.get("val"), torch.Tensor)
