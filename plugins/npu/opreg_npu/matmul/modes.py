"""The formulas of the quantised matmuls, plain and grouped.

A mode checks a `Product`, reading no values, and returns the function that computes it. Metas stop at the
first step. The result has the product's dtype if that is an integer, and is otherwise still float32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_ascend.dtypes import FP4, FP8
from opreg_ascend.scales import encode, packed_offset, to_nine_bits
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, either, expect_absent, expect_dtype, required
from opreg_core.maths.matmul import int8_matmul, widened_matmul
from opreg_npu.matmul import blocks
from opreg_npu.matmul.blocks import PACKED, Blocks, block_size, channel_terms, group_blocks, mx_blocks
from opreg_npu.matmul.operands import FLOAT8_KINDS, FLOAT_KINDS, INTEGER_KINDS, NARROW_KINDS, Operand, is_e8m0


class Names(NamedTuple):
    """What an op calls the terms."""

    scale: str = "scale"
    offset: str = "offset"
    bias: str = "bias"
    token_scale: str = "pertoken_scale"


class Product(NamedTuple):
    """`sizes` are those of the scales' blocks along M, N and K, or 0 where the shapes must tell."""

    x: Operand
    weight: Operand
    dtype: torch.dtype
    names: Names
    scale: Tensor | None = None
    offset: Tensor | None = None
    bias: Tensor | None = None
    token_scale: Tensor | None = None
    sizes: Sequence[int] = (0, 0, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        batch = torch.broadcast_shapes(self.x.batch, self.weight.batch) if self.weight.batch else self.x.batch
        return (*batch, self.x.rows, self.weight.columns)


Compute = Callable[[], Tensor]
Mode = Callable[[Product], Compute]


def floats(product: Product) -> Compute:
    """The one mode that may round its result itself, because a 16-bit product can be the quickest."""
    x, weight, bias = product.x, product.weight, product.bias
    if weight.stored.dtype != x.stored.dtype:
        got = "float32" if weight.per == 8 and weight.kind in FP4 else weight.kind
        raise ArgumentError(weight.name, f"be {x.kind} like {x.name}, or come with antiquant_scale", got)
    _expect(product, "for float operands", "scale offset token_scale")
    _check_bias(product, *FLOATS)
    dtype = product.dtype if bias is None else torch.float32
    return lambda: _plus(widened_matmul(x.stored, weight.stored, dtype), bias)


def mx(product: Product) -> Compute:
    x, weight, names = product.x, product.weight, product.names
    x.expect_kind("with e8m0 scales", *FP8, *FP4)
    weight.expect_kind("with e8m0 scales", *FP8, *FP4)
    if any(size not in (0, usual) for size, usual in zip(product.sizes, (1, 1, 32), strict=True)):
        raise ArgumentError("group_sizes", "be [1, 1, 32] with e8m0 scales", list(product.sizes))
    scale = mx_blocks(names.scale, _expect_scale(product, "with e8m0 scales", "offset"), weight)
    tokens = product.token_scale
    return _both_scaled(
        product, scale, None if tokens is None else mx_blocks(names.token_scale, tokens, x, left=True)
    )


def tiles(product: Product) -> Compute:
    """Float scales for blocks of both operands."""
    x, weight, names = product.x, product.weight, product.names
    x.expect_kind("with block scales", *INTEGER_KINDS, *FLOAT8_KINDS)
    weight.expect_kind("with block scales", *INTEGER_KINDS, *FLOAT8_KINDS)
    scale = _expect_scale(product, "with block scales", "offset")
    tokens = required(names.token_scale, product.token_scale, "with block scales")
    expect_dtype(names.scale, scale, *FLOATS, *PACKED)
    expect_dtype(names.token_scale, tokens, *FLOATS)
    blocks.expect_batch(names.scale, scale.shape[:-2], weight.batch)
    blocks.expect_batch(names.token_scale, tokens.shape[:-2], x.batch)
    rows, columns, depth = product.sizes
    rows = block_size(names.token_scale, x.rows, tokens.shape[-2], rows)
    columns = block_size(names.scale, weight.columns, scale.shape[-1], columns)
    depth = block_size(names.scale, weight.rows, scale.shape[-2], depth)
    if tokens.shape[-1] != 1:
        block_size(names.token_scale, x.columns, tokens.shape[-1], depth)
    return _both_scaled(product, Blocks(scale, depth, columns), Blocks(tokens.mT, depth, rows))


def _both_scaled(product: Product, scale: Blocks, token_scale: Blocks | None) -> Compute:
    _check_bias(product, *FLOATS)

    def compute() -> Tensor:
        left = blocks.scaled_left(product.x, token_scale)
        return _plus(blocks.scaled_product(left, product.weight, scale), product.bias)

    return compute


def w4a8(product: Product) -> Compute:
    """The device multiplies `x - 8`, and leaves it to the caller's `bias` to make up for that."""
    scale = _expect_scale(product, "for int8 times int4", "offset")
    groups = group_blocks(product.names.scale, scale, product.weight, product.sizes[2])
    _check_bias(product, *FLOATS)
    tokens = _token_column(product)

    def compute() -> Tensor:
        total = blocks.scaled_product(product.x.values().float() - 8, product.weight, groups)
        return _times(_plus(total, product.bias), tokens)

    return compute


def w4a4(product: Product) -> Compute:
    """int4 times int4 in groups along K. The offset is subtracted."""
    weight, names, size = product.weight, product.names, product.sizes[2]
    scale = group_blocks(names.scale, _expect_scale(product, "for int4 groups", "bias"), weight, size)
    offset = _weight_offset(product)
    tokens = _token_column(product)

    def compute() -> Tensor:
        negated = None if offset is None else offset._replace(terms=-offset.terms)
        return _times(blocks.scaled_product(product.x.values().float(), weight, scale, negated), tokens)

    return compute


def weight_only(product: Product) -> Compute:
    x, weight, names = product.x, product.weight, product.names
    x.expect_kind(f"with {names.scale}", *FLOAT_KINDS)
    weight.expect_kind(f"with {names.scale}", *NARROW_KINDS)
    terms = _expect_scale(product, f"with {names.scale}", "token_scale")
    if is_e8m0(terms):
        if product.sizes[2] not in (0, 32):
            raise ArgumentError("antiquant_group_size", "be 32 with an e8m0 scale", product.sizes[2])
        scale = mx_blocks(names.scale, terms, weight)
    else:
        expect_dtype(names.scale, terms, *FLOATS)
        scale = group_blocks(names.scale, terms, weight, product.sizes[2])
    offset = _weight_offset(product)
    _check_bias(product, *FLOATS)
    return lambda: _plus(
        blocks.scaled_product(x.stored.float(), weight, scale, offset, x.stored.dtype), product.bias
    )


def channels(product: Product) -> Compute:
    """A scale for each column of the result, and one for each row."""
    x, weight, bias, names = product.x, product.weight, product.bias, product.names
    x.expect_kind("with a scale per channel", *INTEGER_KINDS, *FLOAT8_KINDS)
    integers = x.kind in INTEGER_KINDS
    weight.expect_kind(f"beside {x.kind}", *((x.kind,) if integers else FLOAT8_KINDS))
    if product.dtype is torch.int32:
        x.expect_kind("for an int32 result", *INTEGER_KINDS)
        _expect(product, "for an int32 result", "offset token_scale", (torch.int32,))
        _check_bias(product, torch.int32)
        return lambda: _plus(int8_matmul(x.values(), weight.values()), bias)
    scale = _expect_scale(product, "for quantised operands", "", (*FLOATS, torch.int8, torch.int32))
    expect_dtype(names.scale, scale, *FLOATS, *PACKED)
    scale = channel_terms(names.scale, scale, weight.columns)
    offset = None if product.offset is None else channel_terms(names.offset, product.offset, weight.columns)
    _check_bias(product, torch.int32, *FLOATS)
    tokens = _token_column(product)
    whole_bias = bias is not None and bias.dtype is torch.int32
    early, late = (bias, None) if whole_bias or scale.dtype in PACKED else (None, bias)

    def compute() -> Tensor:
        if integers:
            total = int8_matmul(x.values(), weight.values(), torch.int64 if whole_bias else torch.float32)
        else:
            total = widened_matmul(x.values(), weight.values())
        total = _plus(_times(_plus(total, early).float().mul_(blocks.scale_values(scale)), tokens), late)
        if product.dtype is not torch.int8:
            return total
        return to_int8(total, packed_offset(scale) if scale.dtype in PACKED else offset)

    return compute


def to_int8(values: Tensor, offset: Tensor | None) -> Tensor:
    """The device saturates twice: at 9 bits, and at 8 after the offset."""
    return encode(_plus(to_nine_bits(values), None if offset is None else to_nine_bits(offset)), "int8")


def _expect(product: Product, reason: str, absent: str, dtypes: Sequence[torch.dtype] = FLOATS) -> None:
    expect_absent(reason, **{getattr(product.names, term): getattr(product, term) for term in absent.split()})
    if product.dtype not in dtypes:
        raise ArgumentError("output_dtype", f"be {either(dtypes)} {reason}", product.dtype)


def _expect_scale(
    product: Product, reason: str, absent: str, dtypes: Sequence[torch.dtype] = FLOATS
) -> Tensor:
    _expect(product, reason, absent, dtypes)
    return required(product.names.scale, product.scale, reason)


def _weight_offset(product: Product) -> Blocks | None:
    if product.offset is None:
        return None
    expect_dtype(product.names.offset, product.offset, *FLOATS)
    return group_blocks(product.names.offset, product.offset, product.weight, product.sizes[2])


def _check_bias(product: Product, *dtypes: torch.dtype) -> None:
    bias, name, columns = product.bias, product.names.bias, product.weight.columns
    if bias is not None:
        expect_dtype(name, bias, *dtypes)
        if bias.dim() == 0 or bias.shape[-1] != columns or (bias.dim() > 1 and bias.shape[-2] != 1):
            raise ArgumentError(name, f"have shape [{columns}] or [..., 1, {columns}]", list(bias.shape))
        blocks.expect_batch(name, bias.shape[:-2], product.shape[:-2])


def _token_column(product: Product) -> Tensor | None:
    scale, name, rows = product.token_scale, product.names.token_scale, product.x.rows
    if scale is None:
        return None
    expect_dtype(name, scale, *FLOATS)
    if list(scale.shape) in ([rows], [*product.x.batch, rows]):
        return scale.unsqueeze(-1)
    if list(scale.shape) not in ([rows, 1], [1]):
        raise ArgumentError(name, f"have shape [{rows}], [{rows}, 1] or [1]", list(scale.shape))
    return scale


def _plus(total: Tensor, term: Tensor | None) -> Tensor:
    return total if term is None else total.add_(term)


def _times(total: Tensor, term: Tensor | None) -> Tensor:
    return total if term is None else total.mul_(term)
