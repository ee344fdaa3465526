"""Argument checks for metas and kernels alike. They read no values and keep sizes symbolic."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.errors import ArgumentError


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
