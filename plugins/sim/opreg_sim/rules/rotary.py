"""ATB's rotary embedding copies the first table that a process gives it, and ignores every later one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opreg_sim.rules.verdicts import doubt

OP = "atb::_npu_rotary_embedding"

_first: list[Tensor] = []


def watching_tables(kernel: Callable[..., Any], /, *args: Any) -> Any:
    positions, _, _, _, table, _ = args
    result = kernel(*args)
    if not _first:
        _first.append(table.clone())
    elif not _same_rows(_first[0], table, positions.reshape(-1)):
        doubt(
            OP,
            "cos_sin_cache differs from the first one of this process, which the vendor's kernel keeps using.",
            cure="Use one table for the whole process, or an op that takes cos and sin, such as npu_rotary_mul.",
            verb="misread",
        )
    return result


def _same_rows(first: Tensor, table: Tensor, positions: Tensor) -> bool:
    """Only the rows that the call reads: a table is long, and the others cannot change the result."""
    try:
        kept = first.index_select(0, positions)
    except (IndexError, RuntimeError):
        return False
    given = table.index_select(0, positions)
    return kept.dtype == given.dtype and torch.equal(kept.view(torch.uint8), given.view(torch.uint8))
