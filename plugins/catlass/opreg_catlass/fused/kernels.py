"""Matmuls that quantise their own operands or their result."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_catlass.mx.operands import expect_flat, expect_packed_weight, expect_scales
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_device, expect_dtype, expect_rank, expect_shape
from opreg_core.maths.matmul import widened_matmul
from opreg_core.maths.mx import (
    BLOCK,
    FP4_EMAX,
    cdiv,
    decode_scales,
    encode_fp8,
    next_power_of_two,
    normalise_blocks,
    round_to_fp4_,
    split_blocks,
)
from opreg_core.maths.mx_matmul import MxMatrix, row_tiles, scale_shape, slices

_COARSE_BLOCK = 512
_SMALLEST_NORMAL = 2.0**-126
# Quantising takes many passes, so it goes through pieces that stay in the cache.
_PIECE_ELEMENTS = 1 << 18


def _pieces(matrix: Tensor) -> list[slice]:
    return list(slices(0, len(matrix), max(_PIECE_ELEMENTS // matrix.shape[1], 1))) if matrix.numel() else []


def svd_quant_meta(
    x: Tensor, svd1: Tensor, svd2: Tensor, w: Tensor, w_scale: Tensor, smooth_scale: Tensor, qmax: float
) -> Tensor:
    expect_rank("x", x, 2)
    rows, depth = x.shape
    expect_shape("svd1", svd1, (depth, "R"))
    expect_shape("svd2", svd2, (svd1.shape[1], "N"))
    for name, tensor in (("x", x), ("svd1", svd1), ("svd2", svd2)):
        expect_dtype(name, tensor, torch.float16)
    expect_device(x.device, svd1=svd1, svd2=svd2)
    columns = svd2.shape[1]
    expect_packed_weight("w", w, "x", x, columns)
    expect_scales("w_scale", w_scale, x.device, *scale_shape(columns, depth))
    expect_flat("smooth_scale", smooth_scale, torch.float16, x.device, depth)
    if not qmax > 0:
        raise ArgumentError("qmax", "be positive", qmax)
    return x.new_empty((rows, columns))


def svd_quant(
    x: Tensor, svd1: Tensor, svd2: Tensor, w: Tensor, w_scale: Tensor, smooth_scale: Tensor, qmax: float
) -> Tensor:
    out = svd_quant_meta(x, svd1, svd2, w, w_scale, smooth_scale, qmax)
    weight = MxMatrix.packed(w, w_scale, out.shape[1], x.shape[1])
    down, up = svd1.float(), svd2.float()
    for rows in row_tiles(0, *x.shape):
        smoothed = (x[rows] * smooth_scale.flatten()).float()
        low_rank = (smoothed @ down).half().float()
        total = smoothed.new_empty(out[rows].shape)
        weight.project(_round_blocks_(smoothed, qmax), total)
        out[rows] = total.addmm_(low_rank, up)
    return out


def _round_blocks_(values: Tensor, qmax: float) -> Tensor:
    """Round to MX FP4 in place, under scales that bring each block's peak to at most `qmax`."""
    reciprocal = torch.tensor(1 / qmax, dtype=torch.float16, device="cpu").item()
    for piece in _pieces(values):
        blocks = split_blocks(values[piece])
        scales = next_power_of_two((blocks.abs().amax(-1, keepdim=True) * reciprocal).half().float())
        rounded = round_to_fp4_(blocks / scales.clamp(min=_SMALLEST_NORMAL)).mul_(scales)
        values[piece] = rounded.flatten(1)[:, : values.shape[1]]
    return values


def dual_level_meta(mat1: Tensor, mat2: Tensor) -> tuple[Tensor, ...]:
    expect_rank("mat1", mat1, 3)
    batch, rows, depth = mat1.shape
    expect_shape("mat2", mat2, (batch, "N", depth))
    expect_dtype("mat1", mat1, torch.float16, torch.bfloat16)
    expect_dtype("mat2", mat2, mat1.dtype)
    expect_device(mat1.device, mat2=mat2)
    if depth % 2 != 0:
        raise ArgumentError("mat1", "have an even K", f"shape {list(mat1.shape)}")
    columns = mat2.shape[1]
    levels = ((cdiv(depth, _COARSE_BLOCK), torch.float32), (2 * cdiv(depth, 2 * BLOCK), torch.float8_e8m0fnu))
    scales = [
        mat1.new_empty((batch, lines, blocks), dtype=dtype)
        for lines in (rows, columns)
        for blocks, dtype in levels
    ]
    return mat1.new_empty((batch, rows, columns), dtype=torch.bfloat16), *scales


def dual_level(mat1: Tensor, mat2: Tensor) -> tuple[Tensor, ...]:
    out, *scales = results = dual_level_meta(mat1, mat2)
    size = max(*out.shape[1:], 1) * max(mat1.shape[2], 1)
    for part in slices(0, len(out), max(_PIECE_ELEMENTS // size, 1)):
        left = _quantise_twice(mat1[part], scales[0][part], scales[1][part])
        right = _quantise_twice(mat2[part], scales[2][part], scales[3][part])
        out[part] = left @ right.mT
    return results


def _quantise_twice(stack: Tensor, coarse_out: Tensor, fine_out: Tensor) -> Tensor:
    """Fill in both levels of scales, and give the elements times the fine ones only."""
    lines = stack.flatten(0, 1)
    coarse_out, fine_out = coarse_out.flatten(0, 1), fine_out.view(torch.uint8).flatten(0, 1)
    values = lines.new_empty(lines.shape, dtype=torch.float32)
    slots = fine_out.shape[1]
    for piece in _pieces(lines):
        blocks = split_blocks(lines[piece].float(), min(_COARSE_BLOCK, slots * BLOCK))
        coarse = blocks.abs().amax(-1, keepdim=True) * (1 / 6)
        vanishing = coarse < _SMALLEST_NORMAL
        coarse_out[piece] = coarse.masked_fill(vanishing, 0).flatten(1)
        levelled = (blocks / coarse.masked_fill(vanishing, torch.inf)).to(stack.dtype).float()
        normalised, codes = normalise_blocks(split_blocks(levelled.flatten(1))[:, :slots], FP4_EMAX)
        fine_out[piece] = codes.flatten(1)
        values[piece] = round_to_fp4_(normalised).mul_(decode_scales(codes)).flatten(1)[:, : lines.shape[1]]
    return values.view(stack.shape)


def per_block_meta(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank("a", a, 3)
    batch, rows, depth = a.shape
    expect_shape("b", b, (depth, "N"))
    expect_dtype("a", a, *FLOATS)
    expect_dtype("b", b, a.dtype)
    expect_device(a.device, b=b)
    elements = a.new_empty((batch, rows, b.shape[1]), dtype=torch.float8_e4m3fn)
    return elements, a.new_empty((batch,), dtype=torch.float32)


def per_block(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    elements, scales = per_block_meta(a, b)
    weight = b.float()
    # As a tensor, since torch divides a number by a tensor through the reciprocal, which rounds twice.
    largest = scales.new_full((), torch.finfo(elements.dtype).max)
    peaks = torch.full_like(scales, 1e-12)
    for part in _pieces(elements.flatten(1)):
        product = widened_matmul(a[part], weight, torch.bfloat16).float()
        peaks[part].clamp_(min=product.abs().amax((1, 2)))
        elements[part] = encode_fp8(product.mul_(largest / peaks[part, None, None]))
    return elements, torch.div(peaks, largest, out=scales)
