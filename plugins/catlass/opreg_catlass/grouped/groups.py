"""Group lists, and the two ways in which they split a product. Float, int8 and MX kernels share them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from opreg_catlass.operands import expect_matrices, logical_pair, product_size
from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect_rank, expect_shape
from opreg_core.maths.groups import group_edges, row_groups

Shape = tuple[int, int, int]


def clear_after(out: Tensor, used: int) -> Tensor:
    """Zero the rows that the vendor's kernel leaves unwritten."""
    if used < len(out):
        out.detach()[used:].view(torch.uint8).zero_()
    return out


def check_m_split(mat1: Tensor, mat2: Tensor, group_list: Tensor, *flags: bool) -> Shape:
    """G, M and N."""
    expect_rank("mat1", mat1, 2)
    expect_rank("mat2", mat2, 3)
    expect_shape("groupList", group_list, mat2.shape[:1])
    rows, _, columns = product_size(mat1, mat2, *flags)
    return mat2.shape[0], rows, columns


def split_m(
    out: Tensor, mat1: Tensor, mat2: Tensor, group_list: Tensor, *flags: bool
) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """The index, rows and operands of each group that has rows. Rows of `out` in no group become zeros."""
    a, b = logical_pair(mat1, mat2, *flags)
    edges = group_edges("groupList", group_list, a.shape[0], running=True)
    for group, rows in row_groups(edges, out):
        yield group, rows, a[rows], b[group]


def check_k_split(mat1: Tensor, mat2: Tensor, group_list: Tensor, *flags: bool, packed: bool) -> Shape:
    """G, M and N. With `packed`, the groups are separate matrices, stored one after another."""
    trans_a, trans_b, *nz_flags = flags
    expect_matrices(mat1, mat2)
    expect_rank("groupList", group_list, 1)
    if any(nz_flags):
        raise ArgumentError("mat1" if nz_flags[0] else "mat2", "not be NZ where groups split K", "an NZ flag")
    if trans_b and not packed:
        raise ArgumentError("transB", "be False, as mat2 is always (K, N)", trans_b)
    rows, _, columns = product_size(mat1, mat2, trans_a, False)
    return group_list.shape[0], rows, columns


def split_k(
    mat1: Tensor, mat2: Tensor, group_list: Tensor, trans_a: bool, trans_b: bool, *, packed: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each group's operands, (M, Kg) and (Kg, N)."""
    rows, depth, columns = product_size(mat1, mat2, trans_a, False)
    if packed:
        mat1, mat2 = mat1.contiguous(), mat2.contiguous()
    a = mat1.mT if trans_a else mat1
    for start, end in pairwise(group_edges("groupList", group_list, depth, "K", running=True)):
        yield (
            _packed(mat1, rows, start, end) if packed and not trans_a else a[:, start:end],
            _packed(mat2, columns, start, end).mT if trans_b else mat2[start:end],
        )


def _packed(operand: Tensor, rows: int, start: int, end: int) -> Tensor:
    return operand.view(-1)[start * rows : end * rows].view(rows, end - start)


def on_npu(
    axis: str, list_dtype: str, trans_a_at: int, only_transposed: bool = False
) -> Callable[..., Tensor]:
    """Check the group list, which the vendor trusts, and hand it over as the kernel reads it.

    trans_a_at: the position of transA among the raw arguments.
    only_transposed: the kernel is right only with transA, so transpose mat1 if need be.
    """

    def delegate(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
        args = list(arguments)
        mat1, group_list, trans_a = args[0], args[2], args[trans_a_at]
        size = mat1.shape[int(bool(trans_a) == (axis == "M"))]
        used = group_edges("groupList", group_list, size, axis, running=True)[-1]
        args[2] = group_list.to(mat1.device, getattr(torch, list_dtype))
        if only_transposed and not trans_a:
            args[0], args[trans_a_at] = mat1.mT, True
        return clear_after(op(*args), used) if axis == "M" else op(*args)

    return delegate
