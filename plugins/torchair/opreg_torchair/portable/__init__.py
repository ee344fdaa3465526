"""The portable path: AOTAutograd's graphs, with their writes put back in place, run op by op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from opreg_torchair import _torch
from opreg_torchair.portable.calls import use_cheap_calls
from opreg_torchair.portable.in_place import write_in_place


def compile_portable(
    module: GraphModule, inputs: Sequence[Any], decompositions: Mapping[Any, Any] | None = None
) -> Callable[..., Any]:
    compiler = _torch.aot_autograd(
        inference_compiler=partial(_finish, inference=True),
        fw_compiler=_finish,
        bw_compiler=_finish,
        decompositions=dict(decompositions or {}),
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, inputs)
    return compiled


def _finish(module: GraphModule, inputs: Sequence[Any], inference: bool = False) -> Callable[..., Any]:
    write_in_place(module.graph, inference=inference)
    use_cheap_calls(module.graph)
    return _torch.boxed_forward(module)
