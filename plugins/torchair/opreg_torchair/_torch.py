"""Every private torch API that this plugin uses, so that a new torch has one place to break."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import utils as _dynamo_utils
from torch._dynamo.backends import registry as _dynamo_registry
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops import auto_functionalize as _wrappers
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import clone_preserve_strides
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._python_dispatch import _disable_current_modes as modes_suspended
from torch.utils._pytree import tree_leaves

__all__ = ["aot_autograd", "clone_preserve_strides", "modes_suspended", "tree_leaves"]

_C: Any = torch._C

silu: Callable[[Tensor], Tensor] = _C._nn.silu

# Their results are views, although their schemas do not say so.
_UNDECLARED_VIEWS = ("aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes")
_SLOTS_PER_STACK_CHUNK = 2048


def is_op(target: object) -> bool:
    return isinstance(target, OpOverload)


def is_aten(target: object) -> bool:
    return isinstance(target, OpOverload) and target.namespace == "aten"


def is_view_op(target: object) -> bool:
    return isinstance(target, OpOverload) and (target.is_view or target._schema.name in _UNDECLARED_VIEWS)


def declares_a_write(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def packet(op: Any) -> Any:
    return op.overloadpacket


@cache
def in_place_variant(op: Any) -> Any:
    """The overload that takes the same arguments and leaves its result in the first; None if there is none."""
    sibling = getattr(torch.ops.aten, op.overloadpacket.__name__ + "_", None)
    if sibling is None or op.is_view or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    overloads = (getattr(sibling, name) for name in sibling.overloads())
    writers = (other for other in overloads if torch.Tag.inplace_view not in other.tags)
    return next((other for other in writers if _signature(other) == _signature(op)), None)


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


def argument_names(op: Any) -> list[str]:
    return [slot.name for slot in op._schema.arguments]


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


def notes_a_view(note: object) -> bool:
    """Whether a wrapper's written argument is a view of its base, and not the base itself or None."""
    return note is not None and not isinstance(note, _wrappers.NotView)


def has_storage(value: object) -> bool:
    """Sparse tensors have none, and nor do those inside `vmap` or `grad`."""
    strided = isinstance(value, Tensor) and value.layout == torch.strided
    return strided and not _C._functorch.is_functorch_wrapped_tensor(value)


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


def is_contiguous(tensor: Tensor) -> bool:
    """Whether a tensor is surely row-major without gaps. Unlike the method, this adds no guard."""
    if tensor.layout != torch.strided:
        return False
    reach: Any = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if not (surely_equal([size], [1]) or surely_equal([stride], [reach])):
            return False
        reach = reach * size
    return True


def boxed_forward(module: GraphModule) -> Callable[[list[Any]], Any]:
    """A graph's code in AOTAutograd's own calling convention, without `Module.__call__` around it."""
    module.recompile()
    _LazyGraphModule.force_recompile(module)
    forward = module.forward
    _give_stack_room(type(module).forward)

    def run(inputs: list[Any]) -> Any:
        return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _give_stack_room(function: Any) -> None:
    """CPython keeps frames in chunks. A long graph's frame nearly fills one, and then each kernel that it calls
    maps and unmaps another. A frame too large for any chunk gets one of its own, with room to spare."""
    code = function.__code__
    if code.co_nlocals > _SLOTS_PER_STACK_CHUNK // 8:
        function.__code__ = code.replace(co_stacksize=code.co_stacksize + _SLOTS_PER_STACK_CHUNK)


def is_dense(tensor: Tensor) -> bool:
    """Whether a tensor surely starts its storage and has no gaps, in whatever order of dimensions."""
    if tensor.layout != torch.strided or not statically_known_true(tensor.storage_offset() == 0):
        return False
    left = [
        pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if not surely_equal(pair[:1], [1])
    ]
    step: Any = 1
    while left:
        place = next((at for at, pair in enumerate(left) if surely_equal(pair[1:], [step])), None)
        if place is None:
            return False
        step = step * left.pop(place)[0]
    return True


def overload_of(node: Node) -> Any:
    """The overload that a node of Dynamo's graph calls; None if it calls no op."""
    if not isinstance(node.target, OpOverloadPacket):
        return node.target if is_op(node.target) else None
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), example_of)
    names = node.target.overloads()
    if len(names) > 1:
        names = [_C._jit_resolve_packet(node.target._qualified_op_name, *args, **kwargs)]
    return getattr(node.target, names[0])


def switches_grad_mode(node: Node) -> bool:
    modes = torch.autograd.grad_mode
    return node.target in (_C._set_grad_enabled, modes._enter_inference_mode, modes._exit_inference_mode)


def transform_levels_entered(node: Node) -> int:
    """1 where `vmap`, `grad`, `jvp` or forward mode begins, -1 where it ends, and 0 elsewhere."""
    name = getattr(node.target, "__name__", "")
    enters = name.endswith(("_increment_nesting", "_enter_dual_level"))
    return enters - name.endswith(("_decrement_nesting", "_exit_dual_level"))


def example_of(node: Node) -> Any:
    """The fake value that Dynamo gave a node."""
    return node.meta.get("example_value")


@contextmanager
def on_fake_inputs(inputs: Sequence[Any]) -> Iterator[list[Any]]:
    """Inside a backend: the inputs as AOTAutograd will see them, with their fake mode active."""
    mode: Any = detect_fake_mode(inputs)
    fakes = [mode.from_tensor(value) if isinstance(value, Tensor) else value for value in inputs]
    with mode, enable_python_dispatcher():
        yield fakes


def take_backend(name: str) -> Callable[..., Any] | None:
    """Turn a loaded backend back into one that Dynamo loads, since it refuses to register a name twice."""
    backend = _dynamo_registry._COMPILER_FNS.pop(name, None)
    if backend is not None:
        _dynamo_registry._BACKENDS[name] = SimpleNamespace(load=lambda: backend)  # type: ignore[assignment]
    return backend


def writes_inputs() -> bool:
    """Inside a forward compiler: whether the program changes the values of an input."""
    context: Any = TracingContext.get()
    return any(info.mutates_data for info in context.fw_metadata.input_info)


def inputs_copied_afterwards() -> int:
    """Inside a forward compiler: how many written inputs AOTAutograd copies back outside the graph."""
    context: Any = TracingContext.get()
    return int(context.fw_metadata.num_mutated_inp_runtime_indices)


def graph_breaks() -> list[Any]:
    """Dynamo's running list of why it ended a graph. Each has a `reason` and a `user_stack`."""
    return _dynamo_utils.graph_break_reasons
