"""Turns torch's functional wrapper around a custom op that writes back into a plain call."""

from __future__ import annotations

import operator
from typing import Any

from torch.fx import Node

from opreg_torchair import _torch
from opreg_torchair.portable.memory import Memory, value_of
from opreg_torchair.portable.noted_views import rebuild_view


def restore_op_write(node: Node, memory: Memory) -> bool:
    """Returns whether every write is in place.

    The wrapper gives the op's results, and then a new value for each base of a written argument.
    """
    graph, op = node.graph, _torch.wrapped_op(node)
    arguments, bases, views = _torch.unwrap_arguments(node)
    first_base = len(value_of(node)) - len(bases)
    picked: dict[Any, Node] = {user.args[1]: user for user in node.users}
    before = node.prev
    free = [memory.may_overwrite(base, picked.get(first_base + at), node) for at, base in enumerate(bases)]

    with graph.inserting_before(node):
        homes = [
            base if is_free else graph.call_function(_torch.clone_preserve_strides, (base,))
            for base, is_free in zip(bases, free, strict=True)
        ]

        def rebuild(view: Any) -> Any:
            if view is None or isinstance(view, list):
                return view and [rebuild(item) for item in view]
            return rebuild_view(homes[view.base_index], view)

        arguments |= {name: rebuild(view) for name, view in views.items()}
        call = graph.call_function(op, *_torch.split_arguments(op, arguments))

        for index, user in picked.items():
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
    return all(free)
