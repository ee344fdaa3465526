"""The checks of MX operands."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import either, expect_device, expect_dtype
from opreg_core.maths.mx import (
    FP8,
    is_fp4,
)


def expect_flat(name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device, *shape: int) -> None:
    """For a tensor of which only the row-major order counts."""
    expect_dtype(name, tensor, dtype)
    expect_device(device, **{name: tensor})
    count = 1
    for size in shape:
        count *= size
    if tensor.numel() != count:
        raise ArgumentError(name, f"have {count} elements, as {list(shape)}", f"shape {list(tensor.shape)}")


def expect_scales(name: str, scales: Tensor, device: torch.device, *shape: int) -> None:
    expect_flat(name, scales, torch.float8_e8m0fnu, device, *shape)


def expect_fp8(mat1: Tensor, mat2: Tensor) -> None:
    expect_dtype("mat1", mat1, *FP8)
    expect_dtype("mat2", mat2, *FP8)


def expect_fp4(mat1: Tensor, mat2: Tensor) -> None:
    for name, matrix in (("mat1", mat1), ("mat2", mat2)):
        if not is_fp4(matrix):
            raise ArgumentError(name, "have dtype float4_e2m1fn_x2", either([matrix.dtype]))


def expect_packed_weight(name: str, weight: Tensor, left_name: str, left: Tensor, columns: int) -> None:
    """`columns` rows of FP4 codes, as long as those of `left`, in an int8 tensor."""
    if left.shape[1] % 2 != 0:
        raise ArgumentError(left_name, "have an even K", f"shape {list(left.shape)}")
    expect_flat(name, weight, torch.int8, left.device, columns, left.shape[1] // 2)
