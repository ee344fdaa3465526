"""A block of calls with one Work for all, which HCCL has and gloo lacks."""

from __future__ import annotations

from typing import Any

from opreg_sim.distributed import _torch
from opreg_sim.distributed.backend import has_hccl

# The Works of each group's open block.
_blocks: dict[Any, list[Any]] = {}


def register() -> None:
    _torch.serve_coalescing_where(has_hccl, start=_start, end=_end)


def taken_over(group: Any, work: Any) -> Any:
    """Inside a block the caller gets a finished Work, since a gloo send or receive can be waited for only once."""
    if not _blocks or (block := _blocks.get(_torch.unboxed(group))) is None:
        return work
    block.append(work)
    return _torch.finished_work([])


def _start(group: Any) -> None:
    _blocks[group] = []


def _end(group: Any) -> Any:
    for work in _blocks.pop(group):
        _torch.Work.unbox(work).wait()
    return _torch.Work.unbox(_torch.finished_work([]))
