"""The table's rows of dtypes and of rank, held against one call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from opreg_sim.rules.calls import Examined, Finding, dtype_name
from opreg_sim.rules.table import DTYPE, MOST_DIMENSIONS, RANK, Row, rows_for
from opreg_sim.rules.vendor_errors import kernel_error

_RANK_CURE = "Merge neighbouring dimensions first, or drop those of size 1."


def broken_rows(examined: Examined, series: str) -> Iterator[Finding]:
    name, operands = examined.name, examined.operands
    if name == "aten::matmul" and all(tensor.dim() == 1 for _, tensor in operands):
        name = "aten::dot"
    for row in rows_for(name, series):
        if row.rule == DTYPE and not _skips_kernel(examined, row):
            for what, dtype in _dtypes(examined, row):
                problem = f"{what} is {dtype_name(dtype)}, which the kernel does not take."
                yield Finding(problem, kernel_error(examined.name, dtype), _cure(dtype), row.inferred)
        elif row.rule == RANK and not _skips_kernel(examined, row):
            for what, tensor in _tensors(examined, row):
                yield from too_many_dimensions(examined, what, tensor, [row])


def too_many_dimensions(
    examined: Examined, what: str, tensor: Tensor, rows: Sequence[Row]
) -> Iterator[Finding]:
    tags = examined.call.plan.op.tags
    is_in_place_arithmetic = torch.Tag.pointwise in tags and "self" in examined.call.plan.written
    for row in rows:
        if row.rule == RANK and tensor.dim() > (most := int(row.values[0])):
            problem = f"{what} has {tensor.dim()} dimensions, and the kernel takes at most {most}."
            yield Finding(
                problem, kernel_error(examined.name), _RANK_CURE, row.inferred or is_in_place_arithmetic
            )


def _tensors(examined: Examined, row: Row) -> list[tuple[str, Tensor]]:
    if row.operand == "result":
        return [("The result", examined.rehearse())] if _may_break(examined, row) else []
    operands = examined.operands[: 1 if row.operand == "first" else None]
    return [(f"Argument {name!r}", tensor) for name, tensor in operands]


def _may_break(examined: Examined, row: Row) -> bool:
    """Spares the rehearsal of a call whose result cannot break a row."""
    tensors = [value for value in examined.arguments.values() if isinstance(value, Tensor)]
    if row.rule == RANK:
        ranks = len(examined.arguments.get("size", ())), *(tensor.dim() for tensor in tensors)
        return max(ranks) > MOST_DIMENSIONS
    dtypes = examined.arguments.get("dtype") or torch.get_default_dtype(), *(one.dtype for one in tensors)
    return any(dtype_name(dtype) in row.values for dtype in dtypes)


def _dtypes(examined: Examined, row: Row) -> list[tuple[str, torch.dtype]]:
    if row.operand != "common":
        tensors = _tensors(examined, row)
        return [(what, one.dtype) for what, one in tensors if dtype_name(one.dtype) in row.values]
    try:
        dtypes = examined.common_dtypes() if examined.operands else set()
    except RuntimeError:
        # torch promotes neither float8 nor the wide unsigned integers, and the table knows neither.
        return []
    if not dtypes or any(dtype_name(dtype) not in row.values for dtype in dtypes):
        return []
    names = " and ".join(dict.fromkeys(repr(name) for name, _ in examined.operands))
    return [(f"The promoted dtype of {names}", min(dtypes, key=lambda dtype: dtype.itemsize))]


def _skips_kernel(examined: Examined, row: Row) -> bool:
    """Whether a call is served by something other than the kernel that the row describes."""
    arguments = examined.arguments
    if row.op == "native_dropout":
        return arguments["p"] in (0, 1) or arguments["train"] is False
    return row.op == "remainder.Tensor" and row.rule == DTYPE and len(examined.operands) < 2


def _cure(dtype: torch.dtype) -> str:
    if dtype.is_complex:
        return "Work on torch.view_as_real(x), or on the CPU."
    if dtype == torch.bfloat16:
        return "Use float16 or float32, converting on the host: x.cpu().half().npu()."
    return "Use float32, or run this step on the CPU."
