"""One of preprocessing's two projections: normalise, quantise, multiply in int8, and scale back."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from opreg_ascend.scales import read_descale
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_single,
    required,
)
from opreg_core.maths import nz
from opreg_core.maths.matmul import int8_matmul, widened_matmul
from opreg_core.maths.norms import rms_norm
from opreg_core.maths.nz import fits_nz
from opreg_core.maths.paged import as_words
from opreg_core.maths.quantise import quantize, quantize_rows


class Projection(NamedTuple):
    """`suffix` ends the op's names for these arguments, except for the weight's."""

    suffix: str
    weight_name: str
    per_tensor: bool
    weight: Tensor
    gamma: Tensor
    beta: Tensor
    descale: Tensor
    quant_scale: Tensor | None
    quant_offset: Tensor | None
    bias: Tensor | None

    def check(self, like: Tensor, inputs: int, outputs: int) -> None:
        """`like` has the dtype and the device of the activations."""
        self._check_weight(like, inputs, outputs)
        if self.weight.dtype != torch.int8:
            return
        used = {"gamma": self.gamma, "beta": self.beta, "descale": self.descale}
        expect(f"gamma{self.suffix}", self.gamma, (inputs,), *FLOATS)
        expect(f"beta{self.suffix}", self.beta, (inputs,), *FLOATS)
        _expect_row(f"descale{self.suffix}", self.descale, outputs, torch.float32, torch.int64)
        if self.per_tensor:
            scale, offset, bias = self._per_tensor_arguments()
            expect_single(f"quant_scale{self.suffix}", scale, *FLOATS)
            expect_single(f"quant_offset{self.suffix}", offset, torch.int8)
            _expect_row(f"bias{self.suffix}", bias, outputs, torch.int32)
            used |= {"quant_scale": scale, "quant_offset": offset, "bias": bias}
        expect_device(like.device, **{name + self.suffix: tensor for name, tensor in used.items()})

    def apply(self, x: Tensor, eps: float) -> Tensor:
        """Project `[T, inputs]` to `[T, outputs]`, rounding to the dtype of `x`."""
        weight = self.weight
        if weight.dim() != 2:
            weight = nz.untile(*as_words(weight)).flatten(0, -2).view(weight.dtype)
        if weight.dtype != torch.int8:
            return widened_matmul(x, weight.T, x.dtype)
        normed = rms_norm(x, eps).mul_(self.gamma).add_(self.beta)
        descale = read_descale(self.descale)
        if self.per_tensor:
            scale, offset, bias = self._per_tensor_arguments()
            product = int8_matmul(quantize(normed, scale.flatten(), offset.flatten()), weight.T, torch.int64)
            return product.add_(bias).float().mul_(descale).to(x.dtype)
        quantized, unit = quantize_rows(normed)
        product = int8_matmul(quantized, weight.T, torch.float32)
        return product.mul_(descale).mul_(unit).to(x.dtype)

    def _per_tensor_arguments(self) -> tuple[Tensor, Tensor, Tensor]:
        reason = "with quant_mode='per_tensor_quant_asymm'"
        return (
            required(f"quant_scale{self.suffix}", self.quant_scale, reason),
            required(f"quant_offset{self.suffix}", self.quant_offset, reason),
            required(f"bias{self.suffix}", self.bias, reason),
        )

    def _check_weight(self, like: Tensor, inputs: int, outputs: int) -> None:
        name, weight = self.weight_name, self.weight
        expect_rank(name, weight, 2, 3, 4)
        expect_dtype(name, weight, torch.int8, like.dtype)
        expect_device(like.device, **{name: weight})
        if weight.dim() == 2:
            fits = weight.shape[1] == inputs
        else:
            fits = fits_nz(weight, inputs) and (weight.dim() == 3 or weight.shape[0] == 1)
        if not fits or weight.shape[-2] != outputs:
            strip = nz.strip_width(weight.dtype)
            expected = (
                f"have shape [{outputs}, {inputs}] or, as NZ, [1, {inputs}/{strip}, {outputs}, {strip}]"
            )
            raise ArgumentError(name, expected, list(weight.shape))


def _expect_row(name: str, tensor: Tensor, length: int, *dtypes: torch.dtype) -> None:
    expect(name, tensor, (1, length) if tensor.dim() == 2 else (length,), *dtypes)
