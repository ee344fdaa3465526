"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.cures import CURES
from opreg_atb.attention import ops as attention
from opreg_atb.cache import ops as cache
from opreg_atb.linear import ops as linear
from opreg_atb.mla import ops as mla
from opreg_atb.quant import ops as quant
from opreg_atb.rotary import ops as rotary
from opreg_atb.routing import ops as routing
from opreg_atb.vendor import CHECKS, VENDORS
from opreg_core import Check, Cure, Family, Vendor, hookimpl


@hookimpl
def opreg_families() -> list[Family]:
    return [ops.family for ops in (attention, cache, linear, mla, quant, rotary, routing)]


@hookimpl
def opreg_vendors() -> list[Vendor]:
    return list(VENDORS)


@hookimpl
def opreg_cures() -> list[Cure]:
    return list(CURES)


@hookimpl
def opreg_checks() -> list[Check]:
    return list(CHECKS)
