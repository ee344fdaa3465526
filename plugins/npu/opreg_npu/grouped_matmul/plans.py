"""Checked calls of `npu_grouped_matmul`, which can allocate their results or compute them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opreg_ascend.dtypes import read_type, storage_dtype
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    HALVES,
    expect,
    expect_absent,
    expect_choice,
    expect_dtype,
    expect_rank,
    required,
)
from opreg_core.dtypes import dtype_name
from opreg_core.maths.matmul import widened_matmul
from opreg_npu.grouped_matmul.experts import Layer, mode_of
from opreg_npu.grouped_matmul.groups import COUNTS, ENDS, SPARSE, GroupList, by_expert
from opreg_npu.matmul import modes
from opreg_npu.matmul.kernels import RESULT_KINDS
from opreg_npu.matmul.modes import Names, Product
from opreg_npu.matmul.operands import expect_scale_type, left_operand, right_operand

_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    1: torch.relu,
    2: partial(functional.gelu, approximate="tanh"),
    4: lambda values: values * torch.sigmoid(1.702 * values),
    5: functional.silu,
}
_NAMES = Names(token_scale="per_token_scale")
_ANTIQUANT_NAMES = _NAMES._replace(scale="antiquant_scale", offset="antiquant_offset")
TERMS = ("bias", "scale", "antiquant_scale", "antiquant_offset", "per_token_scale")


class _ByRows:
    """A checked call whose experts each take some rows: group types -1 and 0."""

    def __init__(self, call: Any, groups: GroupList | None) -> None:
        self.groups, self.apart = groups, (call.split_item or 0) < 2
        stacked = len(call.weight) == 1 and call.weight[0].dim() == 3
        self.experts = call.weight[0].shape[0] if stacked else len(call.weight)
        if self.experts == 0:
            raise ArgumentError("weight", "have at least one expert", list(call.weight[0].shape))
        self.dtype = _result_dtype(call)
        self.activation = _ACTIVATIONS.get(call.act_type)
        self.layer = _layer(call, self.experts, stacked, torch.float32 if self.activation else self.dtype)
        self.shared = len(call.x) == 1 and groups is not None
        if groups is not None:
            groups.expect_experts(self.experts)
        if not self.shared and len(call.x) != self.experts:
            expected = f"be one tensor with a group_list, or one for each of {self.experts} experts"
            raise ArgumentError("x", expected, f"{len(call.x)} tensors")
        self.products = self._checked(call)
        if self.activation and (self.dtype not in HALVES or mode_of(self.products[0]) is not modes.channels):
            raise ArgumentError("act_type", "be 0 unless 8-bit operands give a 16-bit result", call.act_type)
        widths = [product.weight.columns for product in self.products]
        if not self.apart and any(width != widths[0] for width in widths):
            raise ArgumentError("weight", "have one N for all experts when there is one result", widths)

    def _checked(self, call: Any) -> list[Product]:
        scales = call.per_token_scale or [None] * len(call.x)
        if len(scales) != len(call.x):
            raise ArgumentError("per_token_scale", f"have {len(call.x)} tensors, like x", len(scales))
        products = []
        for place, (tensor, scale) in enumerate(zip(call.x, scales, strict=True)):
            if self.shared or not self.apart:
                expect_rank("x", tensor, 2)
            expect_dtype("x", tensor, call.x[0].dtype)
            expect_scale_type("per_token_scale_dtype", call.per_token_scale_dtype, scale)
            x = left_operand("x", tensor, call.x_dtype)
            products += self.layer.check(x, scale, None if self.shared else [place])
        return products

    def empty(self) -> list[Tensor]:
        first = self.products[0]
        shapes = [product.shape for product in self.products]
        if not self.apart:
            shapes = [(first.x.rows if self.shared else sum(shape[0] for shape in shapes), shapes[0][1])]
        elif self.shared:
            shapes = [(rows, shape[1]) for rows, shape in zip(self._row_counts(), shapes, strict=True)]
        return [first.x.stored.new_empty(shape, dtype=self.dtype) for shape in shapes]

    def _row_counts(self) -> list[Any]:
        assert self.groups is not None
        if isinstance(self.groups.values, Tensor):
            return [torch.library.get_ctx().new_dynamic_size() for _ in self.products]
        ends = (torch.sym_min(end, self.products[0].x.rows) for end in self.groups.values)
        return [torch.sym_max(stop - start, 0) for start, stop in pairwise([0, *ends])]

    def compute(self) -> list[Tensor]:
        results = self._one_x() if self.shared else self._own_x()
        if self.activation:
            results = [self.activation(result) for result in results]
        return [result.to(self.dtype) for result in results]

    def _one_x(self) -> list[Tensor]:
        assert self.groups is not None
        whole = self.products[0]
        if not self.apart:
            out = whole.x.stored.new_empty(whole.shape, dtype=whole.dtype)
            return [self.layer.multiply(whole, self.groups.filled(whole.x.rows, self.experts), out)]
        x, tokens = whole.x.decoded(), whole.token_scale
        parts = (
            self.layer.product(expert, x.cut(start, stop), None if tokens is None else tokens[start:stop])
            for expert, (start, stop) in enumerate(pairwise(self.groups.edges(x.rows)))
        )
        return [mode_of(part)(part)() for part in parts]

    def _own_x(self) -> list[Tensor]:
        if self.groups is not None:
            rows = [product.x.rows for product in self.products]
            spans = enumerate(pairwise([0, *accumulate(rows)]))
            own = [(expert, start, stop) for expert, (start, stop) in spans if start < stop]
            if self.groups.filled(sum(rows), self.experts) != own:
                raise ArgumentError("group_list", f"agree with the rows of x, {rows}", self.groups.values)
        results = [mode_of(product)(product)() for product in self.products]
        return results if self.apart else [torch.cat(results)]


class _ByDepth:
    """A checked call whose groups each take a part of K, as for the weights' gradient: group type 2."""

    def __init__(self, call: Any, groups: GroupList | None) -> None:
        self.groups = required("group_list", groups, "with group_type 2 and one result")
        expect_choice("group_list_type", self.groups.layout, (ENDS, COUNTS))
        for name in ("x", "weight"):
            if len(getattr(call, name)) != 1:
                raise ArgumentError(name, "be one tensor with group_type 2", len(getattr(call, name)))
        self.x, self.weight, self.dtype = call.x[0], call.weight[0], _result_dtype(call)
        expect("x", self.x, ["M", "K"], *FLOATS)
        expect("weight", self.weight, [self.x.shape[1], "N"], self.x.dtype)
        x = left_operand("x", self.x, call.x_dtype)
        modes.floats(
            Product(x, right_operand("weight", self.weight, x, call.weight_dtype), self.dtype, _NAMES)
        )
        expect_choice("act_type", call.act_type or 0, (0,))

    def empty(self) -> list[Tensor]:
        return [self.x.new_empty(self.groups.length, self.x.shape[0], self.weight.shape[1], dtype=self.dtype)]

    def compute(self) -> list[Tensor]:
        (out,) = self.empty()
        for group, (start, stop) in enumerate(pairwise(self.groups.edges(self.x.shape[1]))):
            out[group] = (
                widened_matmul(self.x[:, start:stop], self.weight[start:stop], self.dtype)
                if start < stop
                else 0
            )
        return [out]


def _result_dtype(call: Any) -> torch.dtype:
    return storage_dtype(read_type("output_dtype", call.output_dtype, RESULT_KINDS, dtype_name(call.x[0])))


def _layer(call: Any, experts: int, stacked: bool, dtype: torch.dtype) -> Layer:
    names = _ANTIQUANT_NAMES if call.antiquant_scale else _NAMES
    if call.antiquant_scale:
        expect_absent("with antiquant_scale", scale=call.scale or None)
    else:
        expect_absent("without antiquant_scale", antiquant_offset=call.antiquant_offset or None)
    for scale in call.antiquant_scale or call.scale or ():
        expect_scale_type("scale_dtype", call.scale_dtype, scale)
    return Layer(
        call.weight[0] if stacked else call.weight,
        partial(right_operand, "weight", code=call.weight_dtype),
        dtype,
        names,
        scale=by_expert(names.scale, call.antiquant_scale or call.scale, experts, stacked=stacked),
        offset=by_expert(names.offset, call.antiquant_offset, experts, stacked=stacked),
        bias=by_expert("bias", call.bias, experts, stacked=stacked),
    )


def plan(call: Any) -> _ByRows | _ByDepth:
    kind, split = call.group_type, call.split_item or 0
    if kind is None:
        raise ArgumentError("group_type", "be given (Requires manual passing group_type)", None)
    if kind not in (-1, 0, 2):
        raise ArgumentError("group_type", "change. The group type must be -1, 0 or 2", kind)
    for name in ("x", "weight"):
        if not getattr(call, name):
            raise ArgumentError(name, "hold at least one tensor", [])
    expect_choice("split_item", split, (0, 1) if kind == -1 else (0, 1, 2, 3))
    expect_choice("act_type", call.act_type or 0, (0, *_ACTIVATIONS))
    if kind == 2:
        expect_absent("with group_type 2", **{name: getattr(call, name) or None for name in TERMS})
    if kind == -1 or (kind == 2 and split < 2):
        expect_absent(f"with group_type {kind} and split_item {split}", group_list=call.group_list)
    groups = None
    if call.group_list is not None:
        layouts = (ENDS, COUNTS) if split < 2 else (ENDS, COUNTS, SPARSE)
        groups = GroupList.checked(call.group_list, call.group_list_type, *layouts)
    if split < 2:
        wanted = len(call.x) if groups is None else groups.length
        if len(call.weight) != wanted or (groups is not None and len(call.x) != 1):
            expected = "be 2 or 3, unless there is a weight per x, or one x and a weight per group_list entry"
            raise ArgumentError(
                "split_item", expected, f"{split} with {len(call.x)} x and {len(call.weight)} weight"
            )
    return _ByDepth(call, groups) if kind == 2 and split >= 2 else _ByRows(call, groups)
