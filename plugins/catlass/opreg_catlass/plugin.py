"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from opreg_catlass.declarations import ROWS
from opreg_core import Kernel, Meta, Op, hookimpl


@hookimpl
def opreg_ops() -> list[Op]:
    return [row.op() for row in ROWS.values()]


@hookimpl
def opreg_kernels() -> list[Kernel]:
    return [Kernel(row.op_name, row.kernel, provider="portable") for row in ROWS.values()]


@hookimpl
def opreg_metas() -> list[Meta]:
    return [Meta(row.op_name, row.meta) for row in ROWS.values()]
