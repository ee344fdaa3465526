"""Dense int8 matmuls whose exact product is scaled in float32, and the checks that grouped ones share."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_catlass.operands import expect_matrices, logical_pair, product_size
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_shape,
)
from opreg_core.maths.quantise import scaled_product


def expect_packed_scale(name: str, scale: Tensor, columns: int, device: torch.device) -> None:
    expect_shape(name, scale, (columns,))
    expect_dtype(name, scale, torch.int64, torch.uint64)
    expect_device(device, **{name: scale})


def check_dtypes(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, group_list: Tensor | None = None
) -> None:
    expect_dtype("mat1", mat1, torch.int8)
    expect_dtype("mat2", mat2, torch.int8)
    expect_choice("outDType", out_dtype, FLOATS)
    if group_list is not None:
        expect_dtype("groupList", group_list, torch.int32, torch.int64)


def check_scale(name: str, scale: Tensor, mat1: Tensor, count: int, meaning: str) -> None:
    expect_dtype(name, scale, *FLOATS)
    expect_device(mat1.device, **{name: scale})
    if scale.numel() != count:
        raise ArgumentError(name, f"have {meaning} = {count} elements", f"shape {list(scale.shape)}")


class Dense:
    """The dense ops, which differ in what they call the scale of the rows."""

    def __init__(self, token_name: str) -> None:
        self.token_name = token_name

    def check(
        self,
        mat1: Tensor,
        mat2: Tensor,
        scale: Tensor,
        token_scale: Tensor,
        out_dtype: torch.dtype,
        *flags: bool,
    ) -> tuple[int, int]:
        expect_matrices(mat1, mat2)
        check_dtypes(mat1, mat2, out_dtype)
        rows, _, columns = product_size(mat1, mat2, *flags)
        check_scale("scale", scale, mat1, columns, "N")
        check_scale(self.token_name, token_scale, mat1, rows, "M")
        return rows, columns

    def meta(self, *args: Any) -> Any:
        return args[0].new_empty(self.check(*args), dtype=args[4])

    def kernel(
        self,
        mat1: Tensor,
        mat2: Tensor,
        scale: Tensor,
        token_scale: Tensor,
        out_dtype: torch.dtype,
        *flags: bool,
    ) -> Tensor:
        self.check(mat1, mat2, scale, token_scale, out_dtype, *flags)
        return scaled_product(*logical_pair(mat1, mat2, *flags), scale, token_scale).to(out_dtype)


DENSE = Dense("perTokenScale")
DENSE_TLA = Dense("per_token_scale")
