"""What Dynamo's `torch_dynamo_backends` entry points load: `opreg`, `npu` and `npugraph_ex`.

The last two names are torch_npu's, and its import dies if another backend already has one of them. So
they are resolved only when Dynamo asks, and torch_npu is imported first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from opreg_ascend import vendors
from opreg_core.errors import LoadError
from opreg_core.services import report_fallback
from opreg_torchair import _torch
from opreg_torchair.backend import compile_graph

opreg = compile_graph

_MODE_OF_VENDOR_NAME = {"npu": "max-autotune", "npugraph_ex": "reduce-overhead"}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _MODE_OF_VENDOR_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        vendors.load("torch_npu")
    except LoadError as error:
        return _stand_in(name, error)
    # An older torch_npu has capture and replay, but no backend of that name.
    return _torch.take_backend(name) or _stand_in(name, None)


def _stand_in(name: str, failure: LoadError | None) -> Callable[..., Any]:
    def backend(
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        chosen = {"mode": _MODE_OF_VENDOR_NAME[name], **(options or {})}
        if failure is not None and not vendors.is_simulated():
            what = f"backend {name!r} runs graphs on the portable path"
            cure = f'{vendors.cure_for(failure)} backend="opreg" needs no torch_npu for other devices.'
            report_fallback(what, str(failure), cure)
            chosen["compiler"] = "portable"
        return compile_graph(module, inputs, options=chosen)

    backend.__name__ = name
    return backend
