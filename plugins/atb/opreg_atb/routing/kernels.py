"""Grouped top-k."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_atb.arguments import option
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_device, expect_writable, required
from opreg_core.maths.indices import extremes
from opreg_core.maths.routing import keep_best_groups_, top_indices


def group_topk_meta(self: Tensor, k: int = 0, group_num: int = 1, n: int = 1) -> None:
    expect("self", self, ("T", "E"), *FLOATS)
    _check_groups(self.shape[1], group_num, ("k", k), max(n, 1))


def group_topk(self: Tensor, k: int = 0, group_num: int = 1, n: int = 1) -> None:
    group_topk_meta(self, k, group_num, n)
    expect_writable(self=self)
    keep_best_groups_(self, group_num, k, n)


class _Routing(NamedTuple):
    """The keyword arguments of `npu_fused_add_topk_div`, with its defaults."""

    mapping_num: Tensor | None = None
    mapping_table: Tensor | None = None
    activation_type: str | None = None
    group_num: int = 1
    group_topk: int = 1
    n: int = 1
    k: int = 1
    is_norm: bool = True
    scale: float = 1.0
    enable_expert_mapping: bool = False

    def mapping(self) -> tuple[Tensor, Tensor]:
        reason = "with enable_expert_mapping"
        return required("mapping_num", self.mapping_num, reason), required(
            "mapping_table", self.mapping_table, reason
        )

    def check(self, x: Tensor, add_num: Tensor) -> tuple[int, int]:
        """The shape of both results."""
        option("activation_type", self.activation_type, ("activation_sigmoid",))
        expect("x", x, ("T", "E"), *FLOATS)
        tokens, experts = x.shape
        expect("add_num", add_num, (experts,), *FLOATS)
        expect_device(x.device, add_num=add_num)
        _check_groups(experts, self.group_num, ("group_topk", self.group_topk), self.n)
        _expect_count("k", self.k, experts, "the number of experts")
        if self.enable_expert_mapping:
            counts, table = self.mapping()
            expect("mapping_num", counts, (experts,), *INDICES)
            expect("mapping_table", table, (experts, "C"), *INDICES)
            expect_device(x.device, mapping_num=counts, mapping_table=table)
        return tokens, self.k

    def route(self, x: Tensor, add_num: Tensor) -> tuple[Tensor, Tensor]:
        gates = x.float().sigmoid()
        scores = keep_best_groups_(gates + add_num, self.group_num, self.group_topk, self.n)
        experts = top_indices(scores, self.k)
        weights = gates.gather(1, experts)
        if self.is_norm:
            weights = weights.div_(weights.sum(1, keepdim=True)).mul_(self.scale)
        if self.enable_expert_mapping and len(x):
            experts = _replicas(experts, *self.mapping())
        return weights.contiguous(), experts.int().contiguous()


def fused_add_topk_div_meta(x: Tensor, add_num: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    shape = _Routing(**options).check(x, add_num)
    return x.new_empty(shape, dtype=torch.float32), x.new_empty(shape, dtype=torch.int32)


def fused_add_topk_div(x: Tensor, add_num: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    routing = _Routing(**options)
    routing.check(x, add_num)
    return routing.route(x, add_num)


def fused_add_topk_div_out_meta(
    x: Tensor, add_num: Tensor, *, y: Tensor, indices: Tensor, **options: Any
) -> tuple[Tensor, Tensor]:
    shape = _Routing(**options).check(x, add_num)
    expect("y", y, shape, torch.float32)
    expect("indices", indices, shape, torch.int32)
    expect_device(x.device, y=y, indices=indices)
    return y, indices


def fused_add_topk_div_out(
    x: Tensor, add_num: Tensor, *, y: Tensor, indices: Tensor, **options: Any
) -> tuple[Tensor, Tensor]:
    fused_add_topk_div_out_meta(x, add_num, y=y, indices=indices, **options)
    expect_writable(y=y, indices=indices)
    weights, experts = _Routing(**options).route(x, add_num)
    return y.copy_(weights), indices.copy_(experts)


def _check_groups(experts: int, group_num: int, kept: tuple[str, int], n: int) -> None:
    if group_num < 1 or experts % group_num != 0:
        raise ArgumentError("group_num", f"be a positive divisor of the {experts} experts", group_num)
    _expect_count(*kept, group_num, "group_num")
    _expect_count("n", n, experts // group_num, "the size of a group")


def _expect_count(name: str, count: int, most: int, meaning: str) -> None:
    if count < 1 or count > most:
        raise ArgumentError(name, f"be from 1 to {most} ({meaning})", count)


def _replicas(experts: Tensor, counts: Tensor, table: Tensor) -> Tensor:
    """Tokens take turns among the replicas of each expert."""
    turns = torch.arange(len(experts), device=experts.device).unsqueeze(1) % counts[experts].clamp_(min=1)
    last = extremes(turns.flatten())[1]
    if last >= table.shape[1]:
        expected = f"not exceed the {table.shape[1]} columns of mapping_table"
        raise ArgumentError("mapping_num", expected, f"a count of {last + 1} or more")
    return table[experts, turns]
