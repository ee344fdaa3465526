"""Moves tensors between the ranks of a group, bit for bit."""

from __future__ import annotations

import torch.distributed as dist
from torch import Tensor

from opreg_ascend.groups import group_named
from opreg_core import ArgumentError
from opreg_npu.tensors import indexable


def sized_group(call: object, name: str, size: str, like: Tensor) -> dist.ProcessGroup:
    """The group that the argument `name` names, which must have as many ranks as the argument `size` says."""
    group = group_named(getattr(call, name), like.device, name)
    if group.size() != getattr(call, size):
        raise ArgumentError(size, f"be the size of {name}, {group.size()}", getattr(call, size))
    return group


def gathered(group: dist.ProcessGroup, tensor: Tensor) -> Tensor:
    """Every rank's tensor, along a new first dimension."""
    result = tensor.new_empty(group.size(), *tensor.shape)
    dist.all_gather(list(result), tensor.contiguous(), group)
    return result


def exchanged(group: dist.ProcessGroup, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """The rows that the ranks send here, in rank order. The lists count rows for each rank."""
    result = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(indexable(result), indexable(rows).contiguous(), received, sent, group)
    return result
