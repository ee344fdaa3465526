"""The portable path: AOTAutograd's graphs, with their writes put back in place, run op by op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch.fx import GraphModule

from opreg_torchair import _torch
from opreg_torchair.portable.calls import use_cheap_calls
from opreg_torchair.portable.in_place import write_in_place
from opreg_torchair.portable.noted_views import notes_are_sound


class Call(NamedTuple):
    """One op of a functional graph. `in_place` is None if it writes nothing."""

    op: Any
    in_place: bool | None


def compile_portable(
    module: GraphModule, inputs: Sequence[Any], calls: list[Call] | None = None
) -> Callable[..., Any]:
    """`calls`, if given, receives the ops of the forward graph."""
    sound = True

    def forward(graph: GraphModule, _: Sequence[Any], inference: bool = False) -> Callable[..., Any]:
        nonlocal sound
        sound = notes_are_sound(graph.graph)
        return _finish(graph, inference=inference, calls=calls)

    compiled: Callable[..., Any] = _torch.aot_autograd(
        inference_compiler=partial(forward, inference=True),
        fw_compiler=forward,
        bw_compiler=lambda graph, _: _finish(graph),
        keep_inference_input_mutations=True,
    )(module, inputs)
    # Dynamo's own graph still has the views as they were written.
    return compiled if sound else module.forward


def _finish(
    module: GraphModule, *, inference: bool = False, calls: list[Call] | None = None
) -> Callable[..., Any]:
    ops = {node: _torch.wrapped_op(node) or node.target for node in module.graph.nodes}
    writes = write_in_place(module.graph, inference=inference)
    if calls is not None:
        calls.extend(Call(op, writes.get(node)) for node, op in ops.items() if _torch.is_op(op))
    use_cheap_calls(module.graph)
    return _torch.boxed_forward(module)
