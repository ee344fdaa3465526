"""Describes tensors to the native functions. A plan does this once, and then passes only addresses."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opreg_cpu.library import load

Plan: TypeAlias = Callable[..., Any] | None
Native: TypeAlias = Callable[..., bool]
Allocator: TypeAlias = Callable[[], Tensor]

# In the order of the enumeration in views.h.
_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.int64)
_RANK = 4


def native(name: str, *tensors: Tensor | None) -> Native | None:
    """A function that is bound to the layouts of some tensors, unless one of them is missing or empty."""
    numbers: list[int] = []
    for tensor in tensors:
        if tensor is None or not tensor.is_cpu or tensor.numel() == 0 or tensor.dim() > _RANK:
            return None
        kind = _TYPES.index(tensor.dtype) if tensor.dtype in _TYPES else len(_TYPES)
        item, spare = tensor.element_size(), _RANK - tensor.dim()
        numbers += [kind, item, *tensor.shape, *[1] * spare]
        numbers += [*(item * step for step in tensor.stride()), *[0] * spare]
    return partial(getattr(load(), name), (ctypes.c_int64 * len(numbers))(*numbers))


def address(tensor: Tensor) -> int:
    """Where an argument starts, or 0 if its storage was freed. `data_ptr` then gives a view's bare offset."""
    start = tensor.data_ptr()
    return start if start != tensor.storage_offset() * tensor.itemsize else 0


def allocator(dtype: torch.dtype, *shape: int) -> Allocator:
    """Makes new results. This form has torch parse the fewest arguments, and ignores the default device."""
    return partial(torch.empty(0, dtype=dtype, device="cpu").new_empty, *shape)


def viewed(tensor: Tensor, *shape: int) -> Tensor | None:
    """The tensor in another shape, if its strides allow that."""
    try:
        return tensor.view(shape)
    except RuntimeError:
        return None


def plain(matrix: Tensor) -> Tensor:
    """The matrix with exactly the strides of a new tensor, or of its transpose.

    oneDNN misreads some others, which `contiguous()` keeps where a size is 1.
    """
    rows, columns = matrix.shape
    if matrix.stride() == (columns, 1) or (rows > 1 and matrix.stride() == (1, rows)):
        return matrix
    return matrix.new_empty(rows, columns).copy_(matrix)


def writable(tensor: Tensor | None) -> Tensor | None:
    """The tensor, if no two of its elements can share memory."""
    reach = 0
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)) if tensor is not None else ():
        if size > 1 and step <= reach:
            return None
        reach += step * (size - 1)
    return tensor


def sets_any(arguments: Mapping[str, Any], *known: str) -> bool:
    """Whether a call uses one of these optional arguments, other than the known ones. A dtype's code may be 0."""
    return any(
        isinstance(value, Tensor) or (value is not None if name.endswith("_dtype") else value)
        for name, value in arguments.items()
        if name not in known
    )
