"""The portable path: AOTAutograd's graphs, with their writes put back in place, run op by op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from opreg_torchair import _torch
from opreg_torchair.portable.aliasing import are_entangled, unless_entangled
from opreg_torchair.portable.calls import use_cheap_calls
from opreg_torchair.portable.in_place import is_sound, write_in_place
from opreg_torchair.portable.memory import is_write_back

_COPY = torch.ops.aten.copy_.default


class Call(NamedTuple):
    """One op of a functional graph. `in_place` is None if it writes nothing."""

    op: Any
    in_place: bool | None


def compile_portable(
    module: GraphModule, inputs: Sequence[Any], calls: list[Call] | None = None
) -> Callable[..., Any]:
    """`calls`, if given, receives the ops of the forward graph."""
    if are_entangled(inputs):
        if calls is not None:
            ops = filter(None, map(_torch.overload_of, module.graph.nodes))
            calls.extend(Call(op, _torch.declares_a_write(op) or None) for op in ops)
        return module.forward
    sound, writes_inputs = True, False

    def forward(traced: GraphModule, _: Sequence[Any], inference: bool = False) -> Callable[..., Any]:
        nonlocal sound, writes_inputs
        writes_inputs = _torch.writes_inputs()
        eager_values = map(_torch.example_of, module.graph.nodes)
        sound = is_sound(traced.graph, eager_values, writes_inputs=writes_inputs)
        ops = {node: _torch.wrapped_op(node) or node.target for node in traced.graph.nodes}
        if sound:
            writes = write_in_place(traced.graph, inference=inference)
        else:
            writes = {node: True for node in ops if _torch.wrapped_op(node) or is_write_back(node)}
        if calls is not None:
            calls.extend(_list_calls(ops, writes))
            calls.extend([Call(_COPY, False)] * (_torch.inputs_copied_afterwards() if sound else 0))
        return _runnable(traced)

    def backward(traced: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        if is_sound(traced.graph):
            write_in_place(traced.graph, inference=False)
        return _runnable(traced)

    compiled: Callable[..., Any] = _torch.aot_autograd(
        inference_compiler=partial(forward, inference=True),
        fw_compiler=forward,
        bw_compiler=backward,
        keep_inference_input_mutations=True,
    )(module, inputs)
    # Dynamo's own graph still has the views and the writes as they were written.
    if not sound:
        return module.forward
    return unless_entangled(compiled, module.forward, inputs) if writes_inputs else compiled


def _runnable(module: GraphModule) -> Callable[..., Any]:
    use_cheap_calls(module.graph)
    return _torch.boxed_forward(module)


def _list_calls(ops: Mapping[Node, Any], writes: Mapping[Node, bool]) -> list[Call]:
    """The copy back into an input is gone once the writes before it are in place."""
    calls = (Call(op, writes.get(node)) for node, op in ops.items() if _torch.is_op(op))
    return [call for call in calls if call != (_COPY, True)]
