"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_core import Backend, Check, hookimpl
from opreg_torchair.doctor import CHECKS

_BACKENDS = {
    "opreg": "Chooses per graph: the vendor's compiler for npu tensors, the portable path for others.",
    "npu": "The vendor's GE compiler where torch_npu imports, and the portable path elsewhere.",
    "npugraph_ex": "The vendor's capture and replay where torch_npu imports, and the portable path elsewhere.",
}


@hookimpl
def opreg_backends() -> list[Backend]:
    return [
        Backend(name, f"opreg_torchair.entry_points:{name}", doc=doc, entry_point=True)
        for name, doc in _BACKENDS.items()
    ]


@hookimpl
def opreg_checks() -> tuple[Check, ...]:
    return CHECKS
