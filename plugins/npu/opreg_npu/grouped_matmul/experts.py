"""Multiplying rows by their experts' weights. Only the experts that have rows are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.maths.matmul import matmul_into, widened_matmul
from opreg_npu.grouped_matmul.groups import Experts, Group
from opreg_npu.matmul import modes
from opreg_npu.matmul.blocks import PACKED
from opreg_npu.matmul.modes import Mode, Names, Product
from opreg_npu.matmul.operands import FLOAT8_KINDS, FLOAT_KINDS, Operand, is_e8m0


@dataclass
class Layer:
    """The experts' tensors. `read` makes an operand of one weight, for the left operand that it meets."""

    weights: Experts
    read: Callable[[Tensor, Operand], Operand]
    dtype: torch.dtype
    names: Names
    scale: Experts | None = None
    offset: Experts | None = None
    bias: Experts | None = None

    def product(self, expert: int, x: Operand, token_scale: Tensor | None) -> Product:
        terms = (None if terms is None else terms[expert] for terms in (self.scale, self.offset, self.bias))
        scale, offset, bias = terms
        weight = self.read(self.weights[expert], x)
        if weight.batch:
            raise ArgumentError(
                "weight", "be one [E, K, N] tensor or a list of [K, N]", list(weight.stored.shape)
            )
        return Product(x, weight, self.dtype, self.names, scale, offset, bias, token_scale)

    def check(
        self, x: Operand, token_scale: Tensor | None, experts: Sequence[int] | None = None
    ) -> list[Product]:
        """Check `x` against some experts. By default those are all, or one where all must be alike."""
        if token_scale is not None and (token_scale.dim() == 0 or token_scale.shape[0] != x.rows):
            expected = f"have a first size of {x.rows}, the rows of x"
            raise ArgumentError(self.names.token_scale, expected, list(token_scale.shape))
        if experts is None:
            terms = (self.weights, self.scale, self.offset, self.bias)
            experts = range(max((len(one) for one in terms if isinstance(one, list | tuple)), default=1))
        products = [self.product(expert, x, token_scale) for expert in experts]
        for product in products:
            mode_of(product)(product)
        return products

    def multiply(self, whole: Product, groups: Sequence[Group], out: Tensor) -> Tensor:
        """Fill `out` for a checked product of all the rows. Those after the groups become zeros."""
        if mode_of(whole) is modes.floats:
            return multiply_floats(whole.x.stored, self.weights, self.bias, groups, out)
        out[groups[-1][2] if groups else 0 :] = 0
        x, tokens = whole.x.decoded(), whole.token_scale
        for expert, start, stop in groups:
            product = self.product(expert, x.cut(start, stop), None if tokens is None else tokens[start:stop])
            out[start:stop] = mode_of(product)(product)()
        return out


def multiply_floats(
    x: Tensor, weights: Experts, bias: Experts | None, groups: Sequence[Group], out: Tensor
) -> Tensor:
    """In decoding each group has a row or two, so nothing but the product is done for each."""
    sizes = [stop - start for _, start, stop in groups]
    sizes.append(x.shape[0] - sum(sizes))
    *results, spare = out.split_with_sizes(sizes)
    if sizes[-1]:
        spare.zero_()
    for (expert, _, _), rows, result in zip(groups, x.split_with_sizes(sizes), results, strict=False):
        if bias is None:
            matmul_into(rows, weights[expert], result)
        else:
            torch.add(widened_matmul(rows, weights[expert]), bias[expert], out=result)
    return out


def mode_of(product: Product) -> Mode:
    x, scale, tokens = product.x, product.scale, product.token_scale
    if is_e8m0(tokens):
        return modes.mx
    if product.names.scale == "antiquant_scale":
        return modes.weight_only
    if x.kind in FLOAT_KINDS:
        return modes.floats
    if product.weight.kind == "int4" and x.kind in ("int8", "int4"):
        return modes.w4a8 if x.kind == "int8" else modes.w4a4
    if (
        x.kind in FLOAT8_KINDS
        and tokens is not None
        and scale is not None
        and tokens.dim() == scale.dim() == 2
    ):
        return modes.tiles
    if product.dtype is torch.int8 and (scale is None or scale.dtype not in PACKED):
        got = None if scale is None else scale.dtype
        raise ArgumentError("scale", "be packed in int64 for an int8 result, or output_dtype be another", got)
    return modes.channels
