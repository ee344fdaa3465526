"""int8 matmuls with float32 scales per block, or per token, channel or tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_catlass.mx.operands import expect_flat
from opreg_catlass.operands import expect_matrices, logical_pair, product_size
from opreg_core.authoring.checks import FLOATS, expect_absent, expect_choice, expect_dtype, required
from opreg_core.maths.matmul import int8_matmul
from opreg_core.maths.mx import cdiv, split_blocks
from opreg_core.maths.mx_matmul import slices

_BLOCK = 128
# Every block of K passes over a tile of the result, which should therefore stay in the cache.
_TILE_ROWS, _TILE_BLOCKS = 512, 8


def _size(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> tuple[int, int, int]:
    expect_matrices(mat1, mat2)
    expect_dtype("mat1", mat1, torch.int8)
    expect_dtype("mat2", mat2, torch.int8)
    expect_choice("outDType", out_dtype, FLOATS)
    return product_size(mat1, mat2, *flags)


def per_block_meta(
    mat1: Tensor, mat2: Tensor, scale1: Tensor, scale2: Tensor, out_dtype: torch.dtype, *flags: bool
) -> Tensor:
    rows, depth, columns = _size(mat1, mat2, out_dtype, *flags)
    expect_flat("x1Scale", scale1, torch.float32, mat1.device, rows, cdiv(depth, _BLOCK))
    expect_flat("x2Scale", scale2, torch.float32, mat1.device, cdiv(depth, _BLOCK), cdiv(columns, _BLOCK))
    return mat1.new_empty((rows, columns), dtype=out_dtype)


def per_block(
    mat1: Tensor, mat2: Tensor, scale1: Tensor, scale2: Tensor, out_dtype: torch.dtype, *flags: bool
) -> Tensor:
    out = per_block_meta(mat1, mat2, scale1, scale2, out_dtype, *flags)
    a, b = logical_pair(mat1, mat2, *flags)
    slabs, strips = cdiv(len(b), _BLOCK), cdiv(out.shape[1], _BLOCK)
    scale1, scale2 = scale1.reshape(len(a), slabs), scale2.reshape(slabs, strips)
    for blocks in slices(0, strips, _TILE_BLOCKS):
        columns = slice(blocks.start * _BLOCK, blocks.stop * _BLOCK)
        panel = split_blocks(b[:, columns], _BLOCK).float()
        for rows in slices(0, len(a), _TILE_ROWS):
            tile = out[rows, columns]
            tile.copy_(_sum_slabs(a[rows], panel, scale1[rows], scale2[:, blocks])[:, : tile.shape[1]])
    return out


def _sum_slabs(a: Tensor, panel: Tensor, scale1: Tensor, scale2: Tensor) -> Tensor:
    """Scale each slab's product, which is exact, rather than the operands, which would round."""
    total = panel.new_zeros((len(a), *panel.shape[1:]))
    product = torch.empty_like(total)
    for slab, depths in enumerate(slices(0, len(panel), _BLOCK)):
        torch.mm(a[:, depths].float(), panel[depths].flatten(1), out=product.flatten(1))
        total.addcmul_(product, torch.outer(scale1[:, slab], scale2[slab])[..., None])
    return total.flatten(1)


def _expect_scale(number: int, scale: Tensor | None, mode: str, sizes: dict[str, int], like: Tensor) -> None:
    """A scale comes exactly when its mode uses one. As for the vendor, an unknown mode uses none."""
    name, reason = f"x{number}Scale", f"when x{number}QuantMode is {mode!r}"
    if mode not in sizes:
        expect_absent(reason, **{name: scale})
    else:
        expect_flat(name, required(name, scale, reason), torch.float32, like.device, sizes[mode])


def full_meta(
    mat1: Tensor, mat2: Tensor, scale1: Tensor | None, scale2: Tensor | None, bias: Tensor | None, *rest: Any
) -> Tensor:
    out_dtype, *flags, mode1, mode2 = rest
    rows, _, columns = _size(mat1, mat2, out_dtype, *flags)
    _expect_scale(1, scale1, mode1, {"per_token": rows, "per_tensor": 1}, mat1)
    _expect_scale(2, scale2, mode2, {"per_channel": columns, "per_tensor": 1}, mat1)
    if bias is not None:
        expect_flat("bias", bias, torch.float32, mat1.device, columns)
    return mat1.new_empty((rows, columns), dtype=out_dtype)


def full(
    mat1: Tensor, mat2: Tensor, scale1: Tensor | None, scale2: Tensor | None, bias: Tensor | None, *rest: Any
) -> Tensor:
    out = full_meta(mat1, mat2, scale1, scale2, bias, *rest)
    total = int8_matmul(*logical_pair(mat1, mat2, *rest[1:5]), torch.float32)
    if scale2 is not None:
        total *= scale2.flatten()
    if scale1 is not None:
        total *= scale1.flatten()[:, None]
    if bias is not None:
        total += bias.flatten()
    return out.copy_(total)
