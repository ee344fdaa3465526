"""A matmul before or after a collective."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_ascend.groups import group_named
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_rank,
)
from opreg_core.maths.matmul import widened_matmul
from opreg_npu.collectives.ranks import exchanged, gathered, sized_group


def _check(call: Any, name: str, *ranks: int) -> None:
    x = getattr(call, name)
    expect_rank(name, x, *ranks)
    expect_dtype(name, x, *FLOATS)
    expect("x2", call.x2, (x.shape[-1], "N"), x.dtype)
    if call.bias is not None:
        expect("bias", call.bias, (call.x2.shape[1],), *FLOATS)
    expect_device(x.device, x2=call.x2, bias=call.bias)
    expect_choice("comm_mode", call.comm_mode, (None, "", "ai_cpu", "aiv", "ccu"))
    if getattr(call, "world_size", 1) < 1:
        raise ArgumentError("world_size", "be positive", call.world_size)


def _product(call: Any, x: Tensor) -> Tensor:
    product = widened_matmul(x, call.x2)
    return product if call.bias is None else product.add_(call.bias)


def all_reduce_meta(call: Any) -> Tensor:
    _check(call, "x1", 2, 3)
    result: Tensor = call.x1.new_empty(*call.x1.shape[:-1], call.x2.shape[1])
    if call.x3 is not None:
        expect("x3", call.x3, result.shape, *FLOATS)
        expect_device(result.device, x3=call.x3)
    return result


def all_reduce(call: Any) -> Tensor:
    result, group = all_reduce_meta(call), group_named(call.hcom, call.x1.device, "hcom")
    total = _product(call, call.x1)
    torch.distributed.all_reduce(total if call.x3 is None else total.add_(call.x3), group=group)
    return result.copy_(total)


def reduce_scatter_meta(call: Any) -> Tensor:
    _check(call, "input", 2)
    rows, ranks = call.input.shape[0], call.world_size
    if rows % ranks != 0:
        raise ArgumentError("input", f"have a number of rows that world_size ({ranks}) divides", rows)
    result: Tensor = call.input.new_empty(rows // ranks, call.x2.shape[1])
    return result


def reduce_scatter(call: Any) -> Tensor:
    result, group = reduce_scatter_meta(call), sized_group(call, "hcom", "world_size", call.input)
    parts, one_each = _product(call, call.input).view(group.size(), *result.shape), [1] * group.size()
    return result.copy_(exchanged(group, parts, one_each, one_each).sum(0))


def all_gather_meta(call: Any) -> tuple[Tensor, Tensor]:
    _check(call, "input", 2)
    x, rows = call.input, call.world_size * call.input.shape[0]
    return x.new_empty(rows, call.x2.shape[1]), x.new_empty((rows, x.shape[1]) if call.gather_output else 0)


def all_gather(call: Any) -> tuple[Tensor, Tensor]:
    result, empty = all_gather_meta(call)
    rows = gathered(sized_group(call, "hcom", "world_size", call.input), call.input).flatten(0, 1)
    return result.copy_(_product(call, rows)), rows if call.gather_output else empty
