"""Filtering logits, and casting."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from opreg_ascend.dtypes import DTYPE_CODES, FP4, HIFLOAT8, read_type, storage_dtype, type_name
from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import FLOATS, INDICES, expect, required

_CAST_TYPES = [name for name in DTYPE_CODES if name not in ("int4", HIFLOAT8, *FP4)]


def npu_top_k_top_p(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Tensor:
    expect("logits", logits, ("B", "V"), *FLOATS)
    rows, vocabulary = logits.shape
    if vocabulary == 0:
        raise ArgumentError("logits", "have at least one column", f"shape {list(logits.shape)}")
    if p is None:
        required("k", k, "if p is not")
    ascending, order = logits.sort(dim=1, stable=True)
    if k is not None:
        expect("k", k, (rows,), *INDICES)
        place = (vocabulary - k.long()).clamp(min=0).where(k > 0, 0)
        ascending = ascending.masked_fill(ascending < ascending.gather(1, place[:, None]), -math.inf)
    if p is not None:
        expect("p", p, (rows,), *FLOATS)
        dropped = ascending.softmax(1, torch.float32).cumsum(1) <= 1 - p.float()[:, None]
        is_last = torch.arange(vocabulary, device=logits.device) == vocabulary - 1
        ascending = ascending.masked_fill(dropped & ~is_last, -math.inf)
    return ascending.scatter(1, order, ascending).contiguous()


def npu_dtype_cast(input: Tensor, dtype: int, input_dtype: int | None) -> Tensor:
    _expect_repeated("input_dtype", input_dtype, input.dtype)
    return _cast(input, storage_dtype(read_type("dtype", dtype, _CAST_TYPES)))


def npu_dtype_cast_backward(
    grad: Tensor, dtype: torch.dtype, grad_dtype: int | None, input_dtype: int | None
) -> Tensor:
    _expect_repeated("grad_dtype", grad_dtype, grad.dtype)
    _expect_repeated("input_dtype", input_dtype, dtype)
    return _cast(grad, dtype)


def dtype_cast_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": torch.ops.npu.npu_dtype_cast_backward(grad, call.input.dtype)}


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)


def _expect_repeated(name: str, code: int | None, dtype: torch.dtype) -> None:
    if code is not None:
        read_type(name, code, [str(type_name(dtype))])
