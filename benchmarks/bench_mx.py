"""Portable MX matmuls against torch's float32 product of operands that were decoded beforehand."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from harness import Figure, Row, Unmeasured, time_ratio
from peers import float32_products

import opreg
import opreg_catlass as catlass
from opreg_catlass.mx.samples import MxDraws
from opreg_core.maths.mx_matmul import MxMatrix

SIZE = 1024


def cube(name: str, op: str, dtype: torch.dtype) -> Figure:
    operands = mat1, mat2, scale_a, scale_b = MxDraws().operands(dtype, (SIZE, SIZE, SIZE), False, True)
    a, b = (MxMatrix.of(*pair).decode(slice(0, SIZE)) for pair in ((mat1, scale_a), (mat2, scale_b)))
    ours = partial(getattr(catlass, op), *operands)
    return time_ratio(name, ours, *float32_products(a, b.t()), at_most=3, agree_within=1e-4)


def measure() -> Iterator[Row]:
    fp8, fp4 = (f"MX matmul, {SIZE}³, {kind} / torch's fastest in float32" for kind in ("e4m3", "fp4"))
    with opreg.prefer("portable"):
        yield cube(fp8, "ascend950_fp8_mx_matmul_aswt", torch.float8_e4m3fn)
        if hasattr(torch, "float4_e2m1fn_x2"):
            yield cube(fp4, "ascend950_fp4_mx_matmul_aswt", torch.float4_e2m1fn_x2)
        else:
            yield Unmeasured(fp4, "this torch has no FP4 type")
