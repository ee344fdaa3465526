"""Which of a graph's values share memory, and when that memory may be overwritten."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from opreg_torchair import _torch

aten = torch.ops.aten

_LAYOUT_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_storage_offset.default)
# These name a place in storage, so they see where a tensor starts and what lies around it.
_ADDRESSING = {aten.as_strided.default, aten.as_strided_scatter.default, aten.sym_storage_offset.default}


def value_of(node: Node) -> Any:
    """The fake value that tracing gave a node."""
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    """A view, the several views that an op such as `split` gives, or one of those."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return _torch.is_view_op(maker.target)


def is_write_back(node: Node) -> bool:
    """A functional graph changes its inputs only by copying their final values into them."""
    return node.target is aten.copy_.default


class Memory:
    """Groups the nodes of a functional graph by the storage of their fake values.

    Each input starts a group of its own, as the keys and values in two halves of one allocation must:
    a graph that writes is never run on inputs that overlap.
    """

    def __init__(self, graph: Graph, *, inference: bool) -> None:
        self.is_addressed = any(node.target in _ADDRESSING for node in graph.nodes)
        self._inference = inference
        self._order = {node: place for place, node in enumerate(graph.nodes)}
        self._group: dict[Node, list[Node]] = {}
        by_storage: dict[object, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if (storage := _storage(node)) is None:
                continue
            if node.op == "placeholder":
                by_storage[storage] = []
            parent = next((source for source in node.all_input_nodes if _storage(source) == storage), None)
            self._group[node] = by_storage[storage] if parent is None else self._group[parent]
            self._group[node].append(node)

    def shared(self, first: Node, second: Any) -> bool:
        return first in self._group and self._group[first] is self._group.get(second)

    def holds_input(self, node: Node) -> bool:
        return any(alias.op == "placeholder" for alias in self._group.get(node, ()))

    def users_of(self, node: Node) -> Iterator[Node]:
        """Every node that is given a value or a view of it."""
        return (user for alias in self._group.get(node, ()) for user in alias.users)

    def may_overwrite(
        self, old: Node, new: Node | None, writer: Node, *, spared: Collection[Node] = ()
    ) -> bool:
        """Whether `writer` may put `new` into the memory of `old`. Uses by `spared` nodes do not count."""
        if old not in self._group:
            return False
        later = sorted(
            (
                user
                for user in self._users(old)
                if self._order[user] > self._order[writer] and user not in spared
            ),
            key=self._order.__getitem__,
        )
        if not any(alias.op in ("placeholder", "get_attr") for alias in self._group[old]):
            return not later
        # An input is free only if the next thing that happens to it replaces all of it.
        if not later or not is_write_back(later[0]):
            return False
        target, final = later[0].args[:2]
        if target is not old or self.shared(old, final):
            return False
        return new is None or self._survives(new, later[0])

    def replace(self, new: Node, old: Node) -> None:
        """Record that `new` now lives in `old`, and let its users read that."""
        target = self._group[old]
        for alias in self._group.get(new, ()):
            self._group[alias] = target
            target.append(alias)
        self.substitute(new, old)

    def substitute(self, node: Node, by: Node) -> None:
        """Give a node's users to another, which inherits what is known about it if it is new."""
        if by not in self._group and node in self._group:
            self._group[by] = self._group[node]
            self._group[by].append(by)
            by.meta["val"] = value_of(node)
        node.replace_all_uses_with(by)

    def adopt(self, created: Collection[Node], at: Node) -> None:
        """Place new nodes in time where `at` is."""
        self._order.update(dict.fromkeys(created, self._order[at]))

    def _survives(self, new: Node, write_back: Node) -> bool:
        """Whether a value kept in an input is still there for all who need it."""
        is_final = write_back.args[1] is new
        last = max((self._order[user] for user in self._users(new)), default=-math.inf)
        # A training graph must not save an input's memory in the place of a value of its own.
        return last < self._order[write_back] + is_final or (is_final and self._inference)

    def _users(self, node: Node) -> Iterator[Node]:
        """The nodes that touch a value's memory. Making a view does not, and nor does asking for a size."""
        for alias in self._group.get(node, ()):
            for user in alias.users:
                if is_write_back(user) or not (self.shared(alias, user) or user.target in _LAYOUT_QUERIES):
                    yield user


def _storage(node: Node) -> object | None:
    """An op that gives several views, such as `split`, counts as one more view."""
    value = value_of(node)
    if isinstance(value, list | tuple) and value and _torch.is_view_op(node.target):
        value = value[0]
    return _torch.storage_id(value) if _torch.has_storage(value) else None
