"""What some aten ops return on an NPU, where that differs from stock torch. They see fake npu tensors only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.vendors import is_simulated
from opreg_core import ArgumentError

# The dropout mask has one bit per element, padded to a whole number of blocks.
_MASK_BLOCK_BITS = 128


def _on_hardware(rule: Callable[..., Any]) -> Callable[..., Any]:
    """The simulator runs CPU kernels, so there torch's own rule is the true one."""

    @wraps(rule)
    def applied(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        applies = first.device.type == "npu" and not is_simulated()
        return rule(first, *args, **kwargs) if applies else NotImplemented

    return applied


def packs_mask(p: float, train: bool | None) -> bool:
    return train is not False and 0 < p < 1


@_on_hardware
def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if not packs_mask(p, train):
        return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    blocks = (x.numel() + _MASK_BLOCK_BITS - 1) // _MASK_BLOCK_BITS
    return torch.empty_like(x), x.new_empty(blocks * (_MASK_BLOCK_BITS // 8), dtype=torch.uint8)


@_on_hardware
def native_dropout_out(
    x: Tensor, p: float, train: bool | None, *, out0: Tensor, out1: Tensor
) -> tuple[Tensor, Tensor]:
    result, mask = native_dropout(x, p, train)
    return _fit(out0, result, "out0"), _fit(out1, mask, "out1")


@_on_hardware
def native_dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Tensor:
    return torch.empty_like(gradient)


@_on_hardware
def native_dropout_backward_out(gradient: Tensor, mask: Tensor, scale: float, *, out: Tensor) -> Tensor:
    return _fit(out, gradient, "out")


@_on_hardware
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return x.new_empty(x.shape)


def _fit(out: Tensor, result: Tensor, name: str) -> Tensor:
    if out.dtype != result.dtype:
        raise ArgumentError(name, f"have dtype {result.dtype}", out.dtype)
    return out if out.shape == result.shape else out.resize_(result.shape)
