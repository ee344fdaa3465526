"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.checks import CHECKS
from opreg_ascend.cures import CURES
from opreg_core import Backend, Check, Cure, DeviceOverrides, Meta, hookimpl

_BACKENDS = {
    "opreg": "Chooses per graph: the vendor's compiler for npu tensors, the portable path for others.",
    "npu": "The vendor's GE compiler where torch_npu imports, and the portable path elsewhere.",
    "npugraph_ex": "The vendor's capture and replay where torch_npu imports, and the portable path elsewhere.",
}
_SHAPE_RULES = (
    "native_dropout",
    "native_dropout.out",
    "native_dropout_backward",
    "native_dropout_backward.out",
    "index_put",
)


@hookimpl
def opreg_backends() -> list[Backend]:
    return [
        Backend(name, f"opreg_torchair.entry_points:{name}", doc=doc, entry_point=True)
        for name, doc in _BACKENDS.items()
    ]


@hookimpl
def opreg_metas() -> list[Meta]:
    return [
        Meta(f"aten::{name}", f"opreg_torchair.shape_rules:{name.replace('.', '_')}", device="npu")
        for name in _SHAPE_RULES
    ]


@hookimpl
def opreg_device_overrides() -> list[DeviceOverrides]:
    return [
        DeviceOverrides(
            "npu",
            "opreg_torchair.inductor.overrides:NpuOverrides",
            when="opreg_torchair.presence:vendor_brings_no_overrides",
        )
    ]


@hookimpl
def opreg_checks() -> tuple[Check, ...]:
    return (*CHECKS, Check("TorchAir", "opreg_torchair.doctor:check_torchair"))


@hookimpl
def opreg_cures() -> tuple[Cure, ...]:
    return CURES
