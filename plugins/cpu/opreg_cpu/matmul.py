"""Plans for products of floats. Thin ones are native, and read their matrix once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS
from opreg_core.maths.groups import group_edges, row_groups
from opreg_core.maths.matmul import widened_matmul
from opreg_cpu import large
from opreg_cpu.views import Native, Plan, address, allocator, native, sets_any

_ROW_GROUPS, _ONE_RESULT, _ENDS, _COUNTS = 0, (2, 3), 0, 1


def _is_thin(rows: int, dtype: torch.dtype) -> bool:
    """With more rows a product is bound by arithmetic, at which the libraries are better. Widening delays that."""
    return rows <= (16 if large.needs_no_widening(dtype) else 64)


def matmul(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, trans_a: bool, trans_b: bool, nz_a: bool, nz_b: bool
) -> Plan:
    if nz_a or nz_b:
        return None
    a, b = operands(mat1, mat2, trans_a, trans_b)
    multiply, new_out = _thin(a, b, out_dtype), allocator(out_dtype, len(a), b.shape[1])

    def run_thin(mat1: Tensor, mat2: Tensor, *_: Any) -> Any:
        out = new_out()
        return (
            out
            if multiply(get_num_threads(), address(mat1), address(mat2), out.data_ptr())
            else NotImplemented
        )

    def run_large(mat1: Tensor, mat2: Tensor, *_: Any) -> Any:
        return large.product(*operands(mat1, mat2, trans_a, trans_b), out_dtype)

    return run_thin if multiply else run_large if large.gains(a, b, out_dtype) else None


def operands(mat1: Tensor, mat2: Tensor, trans_a: bool, trans_b: bool) -> tuple[Tensor, Tensor]:
    return mat1.mT if trans_a else mat1, mat2.mT if trans_b else mat2


def _thin(a: Tensor, b: Tensor, dtype: torch.dtype) -> Any:
    if not (_is_thin(len(a), a.dtype) and a.stride(1) == 1 and 1 in b.stride()):
        return None
    return native("thin_matmul", a, b, a.new_empty(len(a), b.shape[1], dtype=dtype))


def grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    group_list: Tensor | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    **others: Any,
) -> Plan:
    """A float MoE layer's call: rows `[M, K]` in groups, and stacked weights `[E, K, N]`."""
    plain = group_type == _ROW_GROUPS and split_item in _ONE_RESULT and group_list_type in (_ENDS, _COUNTS)
    if (
        not plain
        or group_list is None
        or sets_any(others)
        or (len(x), len(weight), weight[0].dim()) != (1, 1, 3)
    ):
        return None
    dtype, (count, _), columns = x[0].dtype, x[0].shape, weight[0].shape[2]
    if dtype is not weight[0].dtype or dtype not in FLOATS:
        return None
    row_bytes, expert_bytes = x[0].stride(0) * dtype.itemsize, weight[0].stride(0) * dtype.itemsize
    by_rows: dict[int, Native | None] = {}

    def run(x: Sequence[Tensor], weight: Sequence[Tensor], *, group_list: Tensor, **_: Any) -> Any:
        try:
            edges = group_edges("group_list", group_list, count, running=group_list_type == _ENDS)
        except ArgumentError:
            return NotImplemented
        (a,), (b,), threads = x, weight, get_num_threads()
        out = a.new_empty(count, columns)
        left, right, result = address(a), address(b), out.data_ptr()
        if not (left and right and len(edges) == len(b) + 1):
            return NotImplemented
        for expert, rows in row_groups(edges, out):
            if (size := rows.stop - rows.start) not in by_rows:
                by_rows[size] = _thin(a[rows], b[expert], dtype)
            first = left + rows.start * row_bytes, right + expert * expert_bytes
            multiply = by_rows[size]
            if not (multiply and multiply(threads, *first, result + rows.start * columns * dtype.itemsize)):
                pair = a[rows], b[expert]
                out[rows] = (large.product if large.gains(*pair, dtype) else widened_matmul)(*pair, dtype)
        return [out]

    return run
