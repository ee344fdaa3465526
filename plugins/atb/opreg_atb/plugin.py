"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from dataclasses import replace

from opreg_ascend.cures import CURES
from opreg_atb.attention import declarations as attention
from opreg_atb.cache import declarations as cache
from opreg_atb.linear import declarations as linear
from opreg_atb.mla import declarations as mla
from opreg_atb.quant import declarations as quant
from opreg_atb.rotary import declarations as rotary
from opreg_atb.routing import declarations as routing
from opreg_atb.vendor import CHECKS, OPS_WITH_METAS, VENDORS
from opreg_core import Check, Cure, Kernel, Meta, Op, Vendor, hookimpl

_FAMILIES = (attention, cache, linear, mla, quant, rotary, routing)


@hookimpl
def opreg_ops() -> list[Op]:
    return [op for family in _FAMILIES for op in family.OPS]


@hookimpl
def opreg_kernels() -> list[Kernel]:
    return [kernel for family in _FAMILIES for kernel in family.KERNELS]


@hookimpl
def opreg_metas() -> list[Meta]:
    metas = [meta for family in _FAMILIES for meta in family.METAS]
    return metas + [replace(meta, device="cpu") for meta in metas if meta.op in OPS_WITH_METAS]


@hookimpl
def opreg_vendors() -> list[Vendor]:
    return list(VENDORS)


@hookimpl
def opreg_cures() -> list[Cure]:
    return list(CURES)


@hookimpl
def opreg_checks() -> list[Check]:
    return list(CHECKS)
