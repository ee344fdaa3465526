"""Writing rows and runs of a tensor by index."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import INDICES, expect, expect_device, expect_dtype, expect_writable
from opreg_core.maths.indices import extremes
from opreg_core.maths.paged import apart
from opreg_npu.tensors import checked_dim, indexable


def npu_scatter_nd_update__meta(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    expect_dtype("indices", indices, *INDICES)
    if indices.dim() < 2 or not 1 <= indices.shape[-1] <= input.dim():
        expected = f"have at least 2 dimensions, and a last size from 1 to {input.dim()}"
        raise ArgumentError("indices", expected, f"shape {list(indices.shape)}")
    expect("updates", updates, (*indices.shape[:-1], *input.shape[indices.shape[-1] :]), input.dtype)
    expect_device(input.device, indices=indices, updates=updates)
    expect_writable(input=input)
    return input


def npu_scatter_nd_update_(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    npu_scatter_nd_update__meta(input, indices, updates)
    sizes = torch.tensor(input.shape[: indices.shape[-1]], device=input.device)
    inside = ((indices >= 0) & (indices < sizes)).all(-1)
    if inside.any():
        indexable(input).index_put_(indices[inside].unbind(1), indexable(updates)[inside])
    return input


def scatter_update__meta(input: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    dim = checked_dim("axis", axis, input)
    if dim == 0:
        raise ArgumentError("axis", "not be dimension 0, which is the batch", axis)
    expect("indices", indices, ("U", 2) if indices.dim() == 2 else ("U",), *INDICES)
    expect(
        "updates", updates, (indices.shape[0], *input.shape[1:dim], "n", *input.shape[dim + 1 :]), input.dtype
    )
    for place in (dim,) if indices.dim() == 2 else (0, dim):
        if updates.shape[place] > input.shape[place]:
            expected = f"be no larger than input {list(input.shape)} in dimension {place}"
            raise ArgumentError("updates", expected, f"shape {list(updates.shape)}")
    expect_device(input.device, indices=indices, updates=updates)
    expect_writable(input=input)
    return input


def scatter_update_(input: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    scatter_update__meta(input, indices, updates, axis)
    if updates.numel() == 0:
        return input
    length = updates.shape[axis]
    batches, starts = (
        indices.unbind(1)
        if indices.dim() == 2
        else (torch.arange(len(indices), device=input.device), indices)
    )
    for what, values, most in (
        ("batches", batches, len(input) - 1),
        ("starts", starts, input.shape[axis] - length),
    ):
        for value in extremes(values):
            if not 0 <= value <= most:
                raise ArgumentError("indices", f"hold {what} from 0 to {most}", value)
    places = batches[:, None].long(), starts[:, None] + torch.arange(length, device=input.device)
    indexable(input).movedim(axis, 1).index_put_(places, indexable(apart(updates, input)).movedim(axis, 1))
    return input


def _on_clone(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, *others: function(input.clone(), *others)


npu_scatter_nd_update = _on_clone(npu_scatter_nd_update_)
npu_scatter_nd_update_meta = _on_clone(npu_scatter_nd_update__meta)
scatter_update = _on_clone(scatter_update_)
scatter_update_meta = _on_clone(scatter_update__meta)
