"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_ascend import checks, cures
from opreg_catlass.attention.ops import family as attention
from opreg_catlass.blas.ops import family as blas
from opreg_catlass.conv.ops import family as conv
from opreg_catlass.dense.ops import family as dense
from opreg_catlass.fused.ops import family as fused
from opreg_catlass.grouped.ops import family as grouped
from opreg_catlass.mx.ops import family as mx
from opreg_catlass.quantised.ops import family as quantised
from opreg_catlass.vendor import CURES, VENDOR
from opreg_core import Check, Cure, Family, Vendor, hookimpl


@hookimpl
def opreg_families() -> list[Family]:
    return [dense, grouped, quantised, blas, attention, conv, mx, fused]


@hookimpl
def opreg_vendors() -> list[Vendor]:
    return [VENDOR]


@hookimpl
def opreg_cures() -> tuple[Cure, ...]:
    return (*cures.CURES, *CURES)


@hookimpl
def opreg_checks() -> tuple[Check, ...]:
    return (*checks.CHECKS, Check("CATLASS", "opreg_catlass.doctor:check_catlass"))
