"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_ascend import checks, cures
from opreg_catlass.declarations import ROWS
from opreg_catlass.vendor import CURES, GUARD, VENDOR
from opreg_core import Check, Cure, Kernel, Meta, Op, Vendor, hookimpl


@hookimpl
def opreg_ops() -> list[Op]:
    return [row.op() for row in ROWS.values()]


@hookimpl
def opreg_kernels() -> list[Kernel]:
    return [Kernel(row.op_name, row.kernel, provider="portable") for row in ROWS.values()]


@hookimpl
def opreg_metas() -> list[Meta]:
    return [Meta(row.op_name, row.meta) for row in ROWS.values()]


@hookimpl
def opreg_vendors() -> list[Vendor]:
    return [VENDOR, GUARD]


@hookimpl
def opreg_cures() -> tuple[Cure, ...]:
    return (*cures.CURES, *CURES)


@hookimpl
def opreg_checks() -> tuple[Check, ...]:
    return (*checks.CHECKS, Check("CATLASS", "opreg_catlass.doctor:check_catlass"))
