"""Checks and tensor helpers that the families' kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_dtype
from opreg_core.maths.quantise import to_int8_range_


def rounded(value: Tensor, dtype: torch.dtype) -> Tensor:
    """A float32 value as a result. Callers view results, so they are contiguous whatever the inputs were."""
    return value.to(dtype).contiguous()


def as_cached(values: Tensor, cache: Tensor, scale: Tensor | None) -> Tensor:
    """Float32 values in a cache's dtype. An int8 cache has a scale, which multiplies."""
    return (values if scale is None else to_int8_range_(values * scale.flatten())).to(cache.dtype)


def indexable(tensor: Tensor) -> Tensor:
    """The tensor, or its bytes if it holds 8-bit floats, which torch cannot index on every device."""
    return tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.element_size() == 1 else tensor


def expect_floats(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            expect_dtype(name, tensor, *FLOATS)


def expect_broadcast(shape: Sequence[int], **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
        if tensor.dim() > len(shape) or any(size != wanted and size != 1 for size, wanted in sizes):
            raise ArgumentError(name, f"broadcast to shape {list(shape)}", list(tensor.shape))


def expect_count(name: str, tensor: Tensor, count: int, what: str, *dtypes: torch.dtype) -> None:
    """For a flat list that callers give in several shapes. `what` follows "one element for each"."""
    if tensor.numel() != count:
        raise ArgumentError(
            name, f"have one element for each {what} ({count})", f"shape {list(tensor.shape)}"
        )
    expect_dtype(name, tensor, *dtypes)


def checked_dim(name: str, dim: int, tensor: Tensor) -> int:
    """`dim`, counted from the front."""
    if not -tensor.dim() <= dim < tensor.dim():
        raise ArgumentError(name, f"be a dimension of a tensor of shape {list(tensor.shape)}", dim)
    return dim % tensor.dim()


def expect_multiple(name: str, tensor: Tensor, multiple: int, dim: int = -1) -> None:
    if tensor.dim() == 0 or tensor.shape[dim] % multiple != 0:
        expected = f"have a size that is a multiple of {multiple} in dimension {dim}"
        raise ArgumentError(name, expected, f"shape {list(tensor.shape)}")


def on_clones(function: Callable[[Any], Any], *written: str) -> Callable[[Any], tuple[Tensor, ...]]:
    """The `_functional` form of a bundled kernel or meta: it writes clones, and appends them to its results."""

    def functional(call: Any) -> tuple[Tensor, ...]:
        clones = {name: getattr(call, name).clone() for name in written}
        vars(call).update(clones)
        results = function(call)
        return *((results,) if isinstance(results, Tensor) else results or ()), *clones.values()

    return functional
