"""The accumulating product."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_writable,
)
from opreg_core.maths.matmul import widened_matmul


def matmul_add_fp32_meta(x: Tensor, weight: Tensor, C: Tensor) -> None:
    expect_rank("x", x, 2, 3)
    expect_dtype("x", x, *FLOATS)
    *batch, depth, rows = x.shape
    expect("weight", weight, (depth, "N") if weight.dim() == 2 else (*batch, depth, "N"), x.dtype)
    expect("C", C, (*batch, rows, weight.shape[-1]), torch.float32)
    expect_device(x.device, weight=weight, C=C)


def matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    matmul_add_fp32_meta(x, weight, C)
    expect_writable(C=C)
    C.add_(widened_matmul(x.mT, weight))
