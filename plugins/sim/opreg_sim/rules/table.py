"""Reads `aten.csv`: what each series of chips does with torch's own ops.

A row covers all overloads and forms of its op, unless it names one. An op without a row is unknown, and runs.
"""

from __future__ import annotations

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from opreg_ascend.chips import SERIES

DTYPE, RANK, FALLBACK = "refuses dtype", "refuses rank above", "falls back to the CPU"
MOST_DIMENSIONS = 8

# Ops that end in the kernel of another op's rows.
_SAME_KERNEL = {
    "max.unary_out": "max.default",
    "max.dim_max": "max.dim",
    "min.unary_out": "min.default",
    "min.dim_min": "min.dim",
    "remainder.Tensor_out": "remainder.Tensor",
    "remainder_.Tensor": "remainder.Tensor",
    "_convolution": "convolution",
    "_embedding_bag_forward_only": "_embedding_bag",
    "cdist": "_cdist_forward",
    "matmul": "mm",
}


class Row(NamedTuple):
    """operand: the `first` tensor, the `common` dtype, the `result`, or `any` tensor."""

    op: str
    chips: list[str]
    rule: str
    operand: str
    values: list[str]
    inferred: bool


@cache
def rows_by_op() -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {}
    _, *lines = csv.reader(files(__package__).joinpath("aten.csv").read_text("utf-8").splitlines())
    for op, chips, rule, operand, values, basis in lines:
        row = Row(op, chips.split(), rule, operand, values.split(), basis == "inferred")
        found.setdefault(op, []).append(row)
    return found


@cache
def series_of(chip: str) -> str:
    return next(name for name in SERIES if chip.startswith(f"Ascend{name}"))


def family_of(op_name: str) -> str:
    """The name that all forms of an op share: "add" for "aten::add_.Tensor"."""
    return op_name.removeprefix("aten::").partition(".")[0].removesuffix("_")


@cache
def rows_for(op_name: str, series: str) -> tuple[Row, ...]:
    """The rows that cover an overload such as "aten::add_.Tensor"."""
    packet, _, overload = op_name.removeprefix("aten::").partition(".")
    names = (f"{packet}.{overload or 'default'}", packet, packet.removesuffix("_"))
    table = rows_by_op()
    rows = next(filter(None, (table.get(_SAME_KERNEL.get(name, name)) for name in names)), ())
    own = [row for row in rows if series in row.chips]
    if series == "310P":
        # Its kernels were not examined for rank.
        own += [row._replace(inferred=True) for row in rows if row.rule == RANK]
    return tuple(own)
