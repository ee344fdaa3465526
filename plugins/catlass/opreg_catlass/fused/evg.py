"""The matmul with a choice of epilogues."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

import torch
from torch import Tensor
from torch.nn import functional

from opreg_catlass.operands import expect_matrices, logical_pair, product_size
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_choice, expect_device, expect_dtype, expect_shape
from opreg_core.maths.matmul import widened_matmul

# Each takes the float32 product, which it may overwrite, `extra` and the slope.
_EPILOGUES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "add": lambda product, extra, _: product.add_(extra),
    "add_ub": lambda product, extra, _: product.add_(extra),
    "bias": lambda product, extra, _: product.add_(extra),
    "leaky_relu": lambda product, _, slope: functional.leaky_relu(product, slope, inplace=True),
    "sigmoid": lambda product, *_: product.sigmoid_(),
    "silu": lambda product, *_: functional.silu(product, inplace=True),
    "tanh": lambda product, *_: product.tanh_(),
}


def wrapper(
    op: Callable[..., Tensor],
    mat1: Tensor,
    mat2: Tensor,
    *,
    mode: EvgPostprocessMode | str = EvgPostprocessMode.ADD,
    extra: Tensor | None = None,
    negative_slope: float = 0.1,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    name = mode.value if isinstance(mode, Enum) else mode
    if not isinstance(name, str) or name not in _EPILOGUES:
        expected = f"be an EvgPostprocessMode or one of its values ({', '.join(_EPILOGUES)})"
        raise ArgumentError("mode", expected, repr(mode), "ascend950_matmul_evg")
    if extra is None:
        extra = torch.empty(0, device=mat1.device if isinstance(mat1, Tensor) else None)
    return op(mat1, mat2, extra, outDType, name, negative_slope, transA, transB, formatA, formatB)


def _size(
    mat1: Tensor, mat2: Tensor, extra: Tensor, out_dtype: torch.dtype, mode: str, *flags: bool
) -> tuple[int, int]:
    expect_choice("mode", mode, _EPILOGUES)
    expect_matrices(mat1, mat2)
    expect_dtype("mat1", mat1, *FLOATS)
    expect_dtype("mat2", mat2, *FLOATS)
    expect_choice("outDType", out_dtype, FLOATS)
    if mode == "add_ub":
        for name, flag in zip(("transA", "transB", "formatA", "formatB"), flags, strict=True):
            if flag:
                raise ArgumentError(name, "be False in mode 'add_ub'", flag)
        expect_dtype("mat2", mat2, mat1.dtype)
        expect_dtype("extra", extra, torch.float32)
        expect_choice("outDType", out_dtype, (torch.float32,))
    rows, _, columns = product_size(mat1, mat2, *flags)
    if mode in ("add", "add_ub", "bias"):
        expect_shape("extra", extra, (columns,) if mode == "bias" else (rows, columns))
        expect_dtype("extra", extra, *FLOATS)
        expect_device(mat1.device, extra=extra)
    return rows, columns


def matmul_meta(
    mat1: Tensor, mat2: Tensor, extra: Tensor, out_dtype: torch.dtype, mode: str, slope: float, *flags: bool
) -> Tensor:
    return mat1.new_empty(_size(mat1, mat2, extra, out_dtype, mode, *flags), dtype=out_dtype)


def matmul(
    mat1: Tensor, mat2: Tensor, extra: Tensor, out_dtype: torch.dtype, mode: str, slope: float, *flags: bool
) -> Tensor:
    _size(mat1, mat2, extra, out_dtype, mode, *flags)
    product = widened_matmul(*logical_pair(mat1, mat2, *flags), out_dtype)
    return _EPILOGUES[mode](product.float(), extra, slope).to(out_dtype)
