"""The quantising ops."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_device,
    expect_dtype,
    expect_single,
    expect_writable,
)
from opreg_core.maths.norms import rms_norm
from opreg_core.maths.quantise import quantize


def quant_rms_norm_meta(
    self: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    output: Tensor,
    eps: float = 1e-5,
) -> None:
    if self.dim() == 0:
        raise ArgumentError("self", "have a dimension to normalise", "shape []")
    expect_dtype("self", self, *FLOATS)
    for name, vector in (("gamma", gamma), ("beta", beta)):
        expect(name, vector, (*[1] * (vector.dim() - 1), self.shape[-1]), *FLOATS)
    expect_single("scale", scale, *FLOATS)
    expect_single("offset", offset, torch.int8)
    expect("output", output, self.shape, torch.int8)
    expect_device(self.device, gamma=gamma, beta=beta, scale=scale, offset=offset, output=output)


def quant_rms_norm(
    self: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    output: Tensor,
    eps: float = 1e-5,
) -> None:
    quant_rms_norm_meta(self, gamma, beta, scale, offset, output, eps)
    expect_writable(output=output)
    normed = rms_norm(self, eps).mul_(gamma.flatten().float()).add_(beta.flatten().float())
    output.copy_(quantize(normed, scale.reshape(()), offset.reshape(())))


def quantize_per_tensor_meta(x: Tensor, scale: Tensor, zero_point: Tensor, y: Tensor) -> None:
    expect_dtype("x", x, *FLOATS)
    expect_dtype("scale", scale, *FLOATS)
    if scale.numel() == 1:
        if zero_point.numel() != 0:
            expect_single("zero_point", zero_point, torch.int8)
    elif scale.dim() > x.dim() or scale.shape != x.shape[x.dim() - scale.dim() :]:
        expected = f"have one element, or the trailing sizes of x, {list(x.shape)}"
        raise ArgumentError("scale", expected, f"shape {list(scale.shape)}")
    elif zero_point.numel() != 0:
        expect("zero_point", zero_point, scale.shape, torch.int8)
    expect("y", y, x.shape, torch.int8)
    expect_device(x.device, scale=scale, zero_point=zero_point if zero_point.numel() != 0 else None, y=y)


def quantize_per_tensor(x: Tensor, scale: Tensor, zero_point: Tensor, y: Tensor) -> None:
    quantize_per_tensor_meta(x, scale, zero_point, y)
    expect_writable(y=y)
    if scale.numel() == 1:
        scale = scale.reshape(())
    y.copy_(quantize(x, scale, zero_point.reshape(scale.shape) if zero_point.numel() else None))
