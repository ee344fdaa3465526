"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from importlib import import_module

from opreg_ascend.checks import CHECKS
from opreg_ascend.cures import CURES
from opreg_ascend.vendors import torch_npu_vendor
from opreg_core import Check, Cure, Family, Vendor, hookimpl

_FAMILIES = (
    "activation",
    "cache",
    "collectives",
    "delta_rule",
    "fusion_attention",
    "grouped_matmul",
    "infer_attention",
    "matmul",
    "mla",
    "moe",
    "norm",
    "quant",
    "rotary",
    "sparse_attention",
    "training",
)


@hookimpl
def opreg_families() -> list[Family]:
    return [import_module(f"opreg_npu.{name}.ops").family for name in _FAMILIES]


@hookimpl
def opreg_vendors() -> list[Vendor]:
    return [torch_npu_vendor("npu")]


@hookimpl
def opreg_cures() -> list[Cure]:
    return list(CURES)


@hookimpl
def opreg_checks() -> list[Check]:
    return list(CHECKS)
