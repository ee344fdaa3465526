"""`torch.compile(backend="opreg")`: chooses a compiler for each graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule

from opreg_ascend import vendors
from opreg_core.errors import LoadError
from opreg_core.services import report_fallback
from opreg_torchair import _torch
from opreg_torchair.portable import compile_portable
from opreg_torchair.settings import read_settings
from opreg_torchair.vendor import choose_compiler


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = read_settings(mode, options)
    on_npu = "npu" in device_types(module)
    if settings.compiler == "portable" or (on_npu and vendors.is_simulated()):
        return compile_portable(module, inputs)
    if settings.compiler == "inductor":
        from opreg_torchair.inductor.compiling import compile_with_inductor

        return compile_with_inductor(module, inputs, on_npu=on_npu)
    if not on_npu:
        return compile_portable(module, inputs)

    try:
        compiler = choose_compiler(settings)
    except vendors.NotInstalledError as error:
        report_fallback("npu graphs run op by op, on the portable path", str(error), vendors.cure_for(error))
        return compile_portable(module, inputs)
    except LoadError as error:
        escape = 'To go on without it, pass options={"compiler": "portable"}.'
        raise LoadError(f"{error}. {vendors.cure_for(error)} {escape}") from error.__cause__
    return compiler(module, inputs)


def device_types(module: GraphModule) -> set[str]:
    """Where a graph's tensors are. Its inputs would not tell of a tensor that it moves or creates."""
    values = _torch.tree_leaves([_torch.example_of(node) for node in module.graph.nodes])
    return {value.device.type for value in values if isinstance(value, Tensor)}
