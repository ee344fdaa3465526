"""The ops that add the experts' weight gradients to a float32 total."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from opreg_core.authoring.checks import FLOATS, expect, expect_writable
from opreg_core.maths.groups import group_edges
from opreg_npu.grouped_matmul.groups import COUNTS, ENDS, GroupList


def add_in_place_meta(call: Any) -> Tensor:
    total: Tensor = call.input
    expect("x", call.x, ["K", "M"], *FLOATS)
    expect("weight", call.weight, [call.x.shape[0], "N"], call.x.dtype)
    groups = GroupList.checked(call.group_list, call.group_list_type, ENDS, COUNTS).length
    rows, columns = call.x.shape[1], call.weight.shape[1]
    shape = [groups * rows, columns] if total.dim() == 2 else [groups, rows, columns]
    expect("input", total, shape, torch.float32)
    expect_writable(input=total)
    return total


def add_in_place(call: Any) -> Tensor:
    total = add_in_place_meta(call)
    depth, rows = call.x.shape
    edges = group_edges("group_list", call.group_list, depth, "K", running=not call.group_list_type)
    for group, (start, stop) in enumerate(pairwise(edges)):
        if start < stop:
            own = total[group] if total.dim() == 3 else total[group * rows : (group + 1) * rows]
            own.addmm_(call.x[start:stop].float().t(), call.weight[start:stop].float())
    return total


def add_meta(call: Any) -> Tensor:
    return torch.empty_like(add_in_place_meta(call), memory_format=torch.contiguous_format)


def add(call: Any) -> Tensor:
    return add_in_place(call).clone(memory_format=torch.contiguous_format)
