"""The grouped MX matmul that ends a mixture of experts: it weighs each row and adds it to its token."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_catlass.mx.grouped import grouped_size
from opreg_catlass.mx.kernels import operands
from opreg_catlass.mx.operands import expect_fp8
from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect_device, expect_dtype, expect_shape
from opreg_core.maths.groups import group_edges
from opreg_core.maths.mx_matmul import row_tiles


class _Call(NamedTuple):
    mat1: Tensor
    mat2: Tensor
    scale_a: Tensor
    scale_b: Tensor
    group_list: Tensor
    logit: Tensor
    row_index: Tensor
    bias: Tensor
    shared_input: Tensor
    trans_a: bool
    trans_b: bool
    batch: int
    data_parallel_size: int
    shared_input_weight: float
    shared_input_offset: int
    group_list_type: int

    def expect(self, name: str, dtype: torch.dtype, *shape: int) -> None:
        tensor = getattr(self, name)
        expect_dtype(name, tensor, dtype)
        expect_shape(name, tensor, shape)
        expect_device(self.mat1.device, **{name: tensor})

    def checked_edges(self) -> list[int]:
        """The groups' edges, once the values of the group list and of the indices are known to be right."""
        edges = group_edges("group_list", self.group_list, len(self.logit), running=self.group_list_type == 0)
        if edges[-1]:
            for extreme in torch.stack(self.row_index[: edges[-1]].aminmax()).tolist():
                if not 0 <= extreme < self.batch:
                    raise ArgumentError("row_index", f"hold rows in [0, batch = {self.batch})", extreme)
        return edges


def wrapper(
    op: Callable[..., Tensor],
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    group_list: Tensor,
    logit: Tensor,
    row_index: Tensor,
    bias: Tensor,
    shared_input: Tensor,
    batch: int,
    data_parallel_size: int = 1,
    shared_input_weight: float = 0.0,
    shared_input_offset: int = 0,
    group_list_type: int = 0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    tensors = (mat1, mat2, mx_scale_a, mx_scale_b, group_list, logit, row_index, bias, shared_input)
    sharing = (data_parallel_size, shared_input_weight, shared_input_offset)
    return op(*tensors, trans_a, trans_b, batch, *sharing, group_list_type)


def finalize_routing_meta(*arguments: Any) -> Tensor:
    call = _Call(*arguments)
    expect_fp8(call.mat1, call.mat2)
    expect_dtype("group_list", call.group_list, torch.int64)
    layout = (call.scale_a, call.scale_b, call.trans_a, call.trans_b)
    rows, columns = grouped_size(call.mat1, call.mat2, "group_list", call.group_list, *layout)
    call.expect("logit", torch.float32, rows)
    call.expect("row_index", torch.int64, rows)
    if call.batch < 0:
        raise ArgumentError("batch", "not be negative", call.batch)
    if call.data_parallel_size < 1:
        raise ArgumentError("data_parallel_size", "be at least 1", call.data_parallel_size)
    if call.bias.numel() != 0:
        call.expect("bias", torch.bfloat16, call.mat2.shape[0], columns)
    if call.shared_input.numel() != 0:
        shared = call.batch // call.data_parallel_size
        call.expect("shared_input", torch.bfloat16, shared, columns)
        if not 0 <= call.shared_input_offset <= call.batch - shared:
            expected = f"be from 0 to {call.batch - shared}, so that shared_input fits in the batch"
            raise ArgumentError("shared_input_offset", expected, call.shared_input_offset)
    return call.mat1.new_empty((call.batch, columns), dtype=torch.float32)


def finalize_routing(*arguments: Any) -> Tensor:
    out = finalize_routing_meta(*arguments).zero_()
    call = _Call(*arguments)
    edges = call.checked_edges()
    if call.shared_input.numel():
        shared = out.narrow(0, call.shared_input_offset, len(call.shared_input))
        shared.add_(call.shared_input, alpha=call.shared_input_weight)
    left, weights = operands(call.mat1, call.mat2, call.scale_a, call.scale_b, call.trans_a, call.trans_b)
    for group, (start, stop) in enumerate(pairwise(edges)):
        for rows in row_tiles(start, stop, left.depth):
            product = out.new_empty((rows.stop - rows.start, out.shape[1]))
            weights[group].project(left.decode(rows), product)
            if call.bias.numel():
                product += call.bias[group].float()
            out.index_add_(0, call.row_index[rows], product.mul_(call.logit[rows, None]))
    return out


def on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    call = _Call(*arguments)
    call.checked_edges()
    return op(*call._replace(group_list=call.group_list.to(call.mat1.device)))
