"""Argument checks that several families share."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.maths.checks import either, expect_dtype, expect_shape

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INDICES = (torch.int32, torch.int64)


def option(name: str, value: str | None, choices: Sequence[str]) -> str:
    """A string option's value. None selects the first choice."""
    if value is None:
        return choices[0]
    if value not in choices:
        # Callers of the vendor's ops match on the words in brackets.
        raise ArgumentError(name, f"be {either(map(repr, choices))}", f"{value!r} (Unsupported {name} value)")
    return value


def required(name: str, tensor: Tensor | None, reason: str) -> Tensor:
    if tensor is None:
        raise ArgumentError(name, f"be given {reason}", None)
    return tensor


def expect(name: str, tensor: Tensor, shape: Sequence[int | str], *dtypes: torch.dtype) -> None:
    expect_shape(name, tensor, shape)
    expect_dtype(name, tensor, *dtypes)


def expect_single(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.numel() != 1:
        raise ArgumentError(name, "have one element", f"shape {list(tensor.shape)}")
    expect_dtype(name, tensor, *dtypes)


def expect_writable(**tensors: Tensor) -> None:
    """Refuse expanded tensors, which torch would refuse only after an earlier one had been written."""
    for name, tensor in tensors.items():
        strides = tensor.stride()
        if 0 in strides and tensor.numel():
            for size, stride in zip(tensor.shape, strides, strict=True):
                if stride == 0 and size > 1:
                    raise ArgumentError(name, "not be an expanded view", f"strides {list(strides)}")


def write_back(tensor: Tensor, reshaped: Tensor) -> None:
    """Bring what was written into `tensor.reshape(...)` home, if that had to be a copy."""
    if reshaped.data_ptr() != tensor.data_ptr():
        tensor.copy_(reshaped.view(tensor.shape))
