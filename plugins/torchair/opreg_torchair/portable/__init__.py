"""The portable path: AOTAutograd's graphs, with their writes put back in place, run op by op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from opreg_torchair import _torch
from opreg_torchair.portable.calls import use_cheap_calls
from opreg_torchair.portable.in_place import write_in_place
from opreg_torchair.portable.noted_views import notes_are_sound

_COPY = torch.ops.aten.copy_.default


class Call(NamedTuple):
    """One op of a functional graph. `in_place` is None if it writes nothing."""

    op: Any
    in_place: bool | None


def compile_portable(
    module: GraphModule, inputs: Sequence[Any], calls: list[Call] | None = None
) -> Callable[..., Any]:
    """`calls`, if given, receives the ops of the forward graph."""
    if _views_memory_as_two_dtypes(module):
        if calls is not None:
            ops = filter(None, map(_torch.overload_of, module.graph.nodes))
            calls.extend(Call(op, _torch.declares_a_write(op) or None) for op in ops)
        return module.forward
    sound = True

    def forward(traced: GraphModule, _: Sequence[Any], inference: bool = False) -> Callable[..., Any]:
        nonlocal sound
        sound = notes_are_sound(traced.graph)
        ops = {node: _torch.wrapped_op(node) or node.target for node in traced.graph.nodes}
        writes = write_in_place(traced.graph, inference=inference)
        if calls is not None:
            calls.extend(_list_calls(ops, writes if sound else dict.fromkeys(writes, True)))
            calls.extend([Call(_COPY, False)] * (_torch.inputs_copied_afterwards() if sound else 0))
        return _runnable(traced)

    def backward(traced: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        write_in_place(traced.graph, inference=False)
        return _runnable(traced)

    compiled: Callable[..., Any] = _torch.aot_autograd(
        inference_compiler=partial(forward, inference=True),
        fw_compiler=forward,
        bw_compiler=backward,
        keep_inference_input_mutations=True,
    )(module, inputs)
    # Dynamo's own graph still has the views as they were written.
    return compiled if sound else module.forward


def _views_memory_as_two_dtypes(module: GraphModule) -> bool:
    """AOTAutograd refuses to write to such inputs."""
    values = map(_torch.example_of, module.graph.find_nodes(op="placeholder"))
    strided = [value for value in values if _torch.has_storage(value)]
    views = {(_torch.storage_id(tensor), tensor.dtype) for tensor in strided}
    return len(views) > len({storage for storage, _ in views})


def _runnable(module: GraphModule) -> Callable[..., Any]:
    use_cheap_calls(module.graph)
    return _torch.boxed_forward(module)


def _list_calls(ops: Mapping[Node, Any], writes: Mapping[Node, bool]) -> list[Call]:
    """The copy back into an input is gone once the writes before it are in place."""
    calls = (Call(op, writes.get(node)) for node, op in ops.items() if _torch.is_op(op))
    return [call for call in calls if call != (_COPY, True)]
