"""Inductor's dropout decompositions for npu tensors, made for one compile and never put in a global table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.vendors import is_simulated
from opreg_torchair.inductor import _torch
from opreg_torchair.shape_rules import packs_mask

aten = torch.ops.aten


def dropout_decompositions(fallback_random: bool | None = None) -> dict[Any, Callable[..., Any]]:
    """What to add to a compile's decompositions. By default Inductor's own `fallback_random` decides.

    With it, dropout on an NPU draws from the vendor's generator, as eager dropout does. Without it
    Inductor draws the numbers itself, and there is nothing to add.
    """
    if not (_torch.wants_eager_random() if fallback_random is None else fallback_random):
        return {}
    return {aten.native_dropout.default: _dropout, aten.native_dropout_backward.default: _dropout_backward}


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if x.device.type != "npu" or is_simulated():
        return NotImplemented
    if packs_mask(p, train):
        return torch.ops.npu._npu_dropout(x, p)
    keeps = train is False or p == 0
    return x.clone() if keeps else torch.zeros_like(x), torch.full_like(x, keeps, dtype=torch.bool)


def _dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Any:
    if mask.dtype != torch.uint8 or gradient.device.type != "npu":
        return gradient * (mask.to(gradient.dtype) * scale)
    return torch.ops.npu.npu_dropout_backward(gradient, mask, 1 - 1 / scale if scale else 1.0)
