"""Sorting routes, and moving rows by them. A route is one token's pick of one expert."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_ascend.dtypes import type_name
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect_dtype, expect_rank


def expect_rows(name: str, rows: Tensor) -> None:
    expect_rank(name, rows, 2)
    expect_dtype(name, rows, *FLOATS)


def expect_indices(name: str, indices: Tensor, *ranks: int) -> None:
    expect_rank(name, indices, *ranks)
    expect_dtype(name, indices, *INDICES)


def expect_label(name: str, code: int | None) -> None:
    if code is not None and type_name(code) is None:
        raise ArgumentError(name, "be a torch.dtype or one of torch_npu's dtype codes", code)


def by_expert(ids: Tensor) -> Tensor:
    """The route that each row holds once they are sorted by expert. Ties stay in their order."""
    return ids.flatten().argsort(stable=True)


def inverse(order: Tensor) -> Tensor:
    rows = torch.arange(order.shape[0], dtype=torch.int32, device=order.device)
    return torch.zeros_like(rows).scatter(0, order.long(), rows)


def within(indices: Tensor, count: int) -> Tensor:
    return (indices >= 0) & (indices < count)


def take(rows: Tensor, indices: Tensor, wanted: Tensor | None = None) -> Tensor:
    """`rows[indices]` bit for bit, and zeros where not `wanted`, whatever those indices or rows hold."""
    shape = (*indices.shape, *rows.shape[1:])
    if rows.shape[0] == 0:
        return rows.new_zeros(shape)
    # torch cannot fill the 8-bit floats.
    plain = rows.view(torch.uint8) if rows.element_size() == 1 else rows
    taken = plain.index_select(0, (indices if wanted is None else indices.where(wanted, 0)).flatten()).view(
        shape
    )
    if wanted is not None:
        taken.masked_fill_(~wanted.reshape(*wanted.shape, *[1] * (rows.dim() - 1)), 0)
    return taken if plain is rows else taken.view(rows.dtype)


def weighted_sum(picked: Tensor, weights: Tensor | None) -> Tensor:
    """`[T, K, H]` summed over K in float32."""
    return (picked.float() if weights is None else picked * weights.float().unsqueeze(2)).sum(1)
