"""Every private torch API that this plugin uses, so that a new torch has one place to break."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends import registry as _dynamo_registry
from torch._dynamo.backends.common import aot_autograd
from torch._higher_order_ops import auto_functionalize as _wrappers
from torch._ops import OpOverload
from torch._prims_common import clone_preserve_strides
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

__all__ = ["aot_autograd", "clone_preserve_strides"]

_C: Any = torch._C

silu: Callable[[Tensor], Tensor] = _C._nn.silu

# Their results are views, although their schemas do not say so.
_UNDECLARED_VIEWS = ("aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes")


def is_op(target: object) -> bool:
    return isinstance(target, OpOverload)


def is_aten(target: object) -> bool:
    return isinstance(target, OpOverload) and target.namespace == "aten"


def is_view_op(target: object) -> bool:
    return isinstance(target, OpOverload) and (target.is_view or target._schema.name in _UNDECLARED_VIEWS)


def packet(op: Any) -> Any:
    return op.overloadpacket


@cache
def in_place_variant(op: Any) -> Any:
    """The overload that takes the same arguments and leaves its result in the first; None if there is none."""
    sibling = getattr(torch.ops.aten, op.overloadpacket.__name__ + "_", None)
    if sibling is None or op.is_view or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    overloads = (getattr(sibling, name) for name in sibling.overloads())
    return next((other for other in overloads if _signature(other) == _signature(op)), None)


def _signature(op: Any) -> list[tuple[object, ...]]:
    return [(arg.name, str(arg.type), arg.kwarg_only, arg.default_value) for arg in op._schema.arguments]


def direct_call(op: Any) -> Callable[..., Any]:
    """An overload without the Python frame and the four attribute lookups of `torch.ops.a.b.c(...)`."""
    if type(op) is not OpOverload:
        return op  # type: ignore[no-any-return]
    call = partial(op._op)
    vars(call).update(__name__=op.name().replace("::", "_").replace(".", "_"), __module__="ops")
    return call


def split_arguments(op: Any, named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments by position where the schema allows it, since torch matches keywords slowly."""
    slots = op._schema.arguments
    args = tuple(named[slot.name] for slot in slots if not slot.kwarg_only)
    return args, {slot.name: named[slot.name] for slot in slots if slot.kwarg_only}


def wrapped_op(node: Node) -> Any:
    """The writing op in a functional wrapper; None for any other node."""
    is_wrapper = node.target is _wrappers.auto_functionalized_v2 and node.kwargs.get("_all_bases")
    is_unpacked = all(user.target is operator.getitem for user in node.users)
    return node.args[0] if is_wrapper and is_unpacked and is_op(node.args[0]) else None


def unwrap_arguments(node: Node) -> tuple[dict[str, Any], list[Node], dict[str, Any]]:
    """A wrapper's read arguments, the bases that it writes, and how each written argument views its base."""
    arguments: dict[str, Any] = dict(node.kwargs)
    bases = arguments.pop("_all_bases")
    names, types = _wrappers.get_mutable_args(wrapped_op(node))
    return arguments, list(bases), _wrappers.read_view_information_from_args(names, types, arguments, bases)


@cache
def slices_count_from_storage() -> bool:
    """Whether a wrapper counts a slice's start from the start of the storage, and not from its base's."""
    base = torch.empty(4, device="meta")[2:]
    return bool(_wrappers.try_use_slice(base, base[:1])[1] == 2)


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def surely_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Compares symbolic sizes without adding a guard."""
    return len(first) == len(second) and statically_known_true(sym_eq(tuple(first), tuple(second)))


def same_dense_layout(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape have the same strides, and no element twice."""
    strided = first.layout == second.layout == torch.strided
    repeats = strided and any(statically_known_true(stride == 0) for stride in first.stride())
    return strided and not repeats and surely_equal(first.stride(), second.stride())


def boxed_forward(module: GraphModule) -> Callable[[list[Any]], Any]:
    """A graph's code in AOTAutograd's own calling convention, without `Module.__call__` around it."""
    module.recompile()
    _LazyGraphModule.force_recompile(module)
    forward = module.forward

    def run(inputs: list[Any]) -> Any:
        return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def take_backend(name: str) -> Callable[..., Any] | None:
    """Take a loaded backend out of Dynamo's table, for an entry point that Dynamo will register again."""
    return _dynamo_registry._COMPILER_FNS.pop(name, None)
