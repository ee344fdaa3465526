"""Argument checks for metas and kernels alike. They read no values and keep sizes symbolic."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.errors import ArgumentError

T = TypeVar("T")

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, *HALVES)
INDICES = (torch.int32, torch.int64)


def either(choices: Iterable[object]) -> str:
    """Join as "a, b or c"."""
    *most, last = (str(choice).removeprefix("torch.") for choice in choices)
    return f"{', '.join(most)} or {last}" if most else last


def expect_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dim() not in ranks:
        raise ArgumentError(
            name, f"be {either(f'{rank}-D' for rank in ranks)}", f"shape {list(tensor.shape)}"
        )


def expect_dtype(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes:
        raise ArgumentError(name, f"have dtype {either(dtypes)}", dtype_name(tensor))


def expect_shape(name: str, tensor: Tensor, shape: Sequence[int | str]) -> None:
    """A string in `shape` names a size that may be anything."""
    actual = tensor.shape
    if len(actual) == len(shape):
        for got, wanted in zip(actual, shape, strict=True):
            if not isinstance(wanted, str) and got != wanted:
                break
        else:
            return
    raise ArgumentError(name, f"have shape [{', '.join(map(str, shape))}]", list(actual))


def expect_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ArgumentError(name, f"be {either(map(repr, choices))}", repr(value))


def expect_device(device: torch.device, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device != device:
            raise ArgumentError(name, f"be on device {device}", tensor.device)


def expect(name: str, tensor: Tensor, shape: Sequence[int | str], *dtypes: torch.dtype) -> None:
    expect_shape(name, tensor, shape)
    expect_dtype(name, tensor, *dtypes)


def expect_single(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.numel() != 1:
        raise ArgumentError(name, "have one element", f"shape {list(tensor.shape)}")
    expect_dtype(name, tensor, *dtypes)


def expect_absent(reason: str, **arguments: object) -> None:
    """Refuse arguments that mean nothing in this call. `reason` follows "must be None"."""
    for name, value in arguments.items():
        if value is not None:
            raise ArgumentError(name, f"be None {reason}", described(value))


def expect_writable(**tensors: Tensor) -> None:
    """Refuse expanded tensors, which torch would refuse only after an earlier one had been written."""
    for name, tensor in tensors.items():
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            if stride == 0 and size > 1 and tensor.numel() > 0:
                raise ArgumentError(name, "not be an expanded view", f"strides {list(tensor.stride())}")


def required(name: str, value: T | None, reason: str) -> T:
    """An optional argument that this call needs. `reason` follows "must be given"."""
    if value is None:
        raise ArgumentError(name, f"be given {reason}", None)
    return value


def described(value: object) -> str:
    """An argument as a message shows it, without a tensor's values."""
    if isinstance(value, Tensor):
        return f"a {dtype_name(value)} tensor of shape {list(value.shape)}"
    return f"[{', '.join(map(described, value))}]" if isinstance(value, list | tuple) else repr(value)
