"""Matmuls whose operands are stored in fewer bits: int8 weights, int4, float8 and 2:4 sparse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.scales import unpacked_scale
from opreg_catlass.operands import (
    expect_matrices,
    expect_unset,
    logical,
    logical_pair,
    matrix_size,
    product_size,
)
from opreg_catlass.quantised.dequant import expect_packed_scale
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_choice, expect_device, expect_dtype, expect_shape
from opreg_core.maths import nz
from opreg_core.maths.matmul import int8_matmul, widened_matmul
from opreg_core.maths.mx import e4m3_over_256
from opreg_core.maths.quantise import scaled_product, unpack_int4

_W4A8_FACTOR = 1.5  # fixed in the vendor's kernel
_INT4_STRIP = 64
_INDEX_STRIP = 8


def _check_operands(
    mat1: Tensor, mat2: Tensor, first: tuple[torch.dtype, ...], second: tuple[torch.dtype, ...]
) -> None:
    expect_matrices(mat1, mat2)
    expect_dtype("mat1", mat1, *first)
    expect_dtype("mat2", mat2, *second)
    expect_device(mat1.device, mat2=mat2)


def w8a16_meta(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    _check_operands(mat1, mat2, FLOATS, (torch.int8,))
    expect_choice("outDType", out_dtype, FLOATS)
    rows, _, columns = product_size(mat1, mat2, *flags)
    return mat1.new_empty(rows, columns, dtype=out_dtype)


def w8a16(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    out = w8a16_meta(mat1, mat2, out_dtype, *flags)
    return out.copy_(widened_matmul(*logical_pair(mat1, mat2, *flags)))


def w4a8_meta(
    mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, trans_a: bool, trans_b: bool, nz_a: bool, nz_b: bool
) -> Tensor:
    _check_operands(mat1, mat2, (torch.int8,), (torch.int8,))
    expect_choice("outDType", out_dtype, FLOATS)
    expect_unset(transB=trans_b, formatB=nz_b)
    rows, _, pairs = product_size(mat1, mat2, trans_a, False, nz_a)
    return mat1.new_empty(rows, 2 * pairs, dtype=out_dtype)


def w4a8(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    out = w4a8_meta(mat1, mat2, out_dtype, *flags)
    a, b = logical_pair(mat1, mat2, *flags)
    return out.copy_(int8_matmul(a, unpack_int4(b), torch.float32).mul_(_W4A8_FACTOR))


def fp8_meta(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    codes = (torch.int8, torch.uint8, torch.float8_e4m3fn)
    _check_operands(mat1, mat2, codes, codes)
    expect_choice("outDType", out_dtype, FLOATS)
    rows, _, columns = product_size(mat1, mat2, *flags[:2])
    return mat1.new_empty(rows, columns, dtype=out_dtype)


def fp8(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    out = fp8_meta(mat1, mat2, out_dtype, *flags)
    rows, depth, columns = product_size(mat1, mat2, *flags[:2])
    # The vendor's kernel takes sizes from the transpose flags, but transposes nothing.
    a, b = e4m3_over_256(mat1).reshape(rows, depth), e4m3_over_256(mat2).reshape(depth, columns)
    return out.copy_(widened_matmul(a, b).mul_(256 * 256))


def w4a4_meta(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    trans_a: bool,
    trans_b: bool,
) -> Tensor:
    _check_operands(mat1, mat2, (torch.int8,), (torch.int8,))
    expect_unset(transA=trans_a)
    rows, depth, columns = mat1.shape[0], 2 * mat1.shape[1], 2 * mat2.shape[1]
    expect_shape("mat2", mat2, (depth, "N / 2"))
    lines, length = (columns, depth) if trans_b else (depth, columns)
    if lines % nz.ROW_MULTIPLE != 0 or length % _INT4_STRIP != 0:
        expected = "have {} a multiple of 16 and {} of 64, to be NZ".format(*("NK" if trans_b else "KN"))
        raise ArgumentError("mat2", expected, f"K = {depth} and N = {columns}")
    expect_packed_scale("scale", scale, columns, mat1.device)
    expect_shape("per_token_scale", token_scale, (rows,))
    expect_dtype("per_token_scale", token_scale, torch.float32)
    expect_device(mat1.device, per_token_scale=token_scale)
    return mat1.new_empty(rows, columns, dtype=torch.bfloat16)


def w4a4(mat1: Tensor, mat2: Tensor, scale: Tensor, token_scale: Tensor, *rest: Any) -> Tensor:
    out, trans_b = w4a4_meta(mat1, mat2, scale, token_scale, *rest), rest[-1]
    stored = mat2.reshape(out.shape[1], mat1.shape[1]) if trans_b else mat2
    # A strip of 64 nibbles is one of 32 bytes, so the layout can be undone before unpacking.
    b = logical(unpack_int4(logical(stored, False, nz=True)), trans_b)
    return out.copy_(scaled_product(unpack_int4(mat1), b, unpacked_scale(scale), token_scale))


def sparse_meta(
    mat1: Tensor,
    mat2: Tensor,
    idx: Tensor,
    out_dtype: torch.dtype,
    trans_a: bool,
    trans_b: bool,
    nz_a: bool,
    nz_b: bool,
) -> Tensor:
    _check_operands(mat1, mat2, (torch.int8,), (torch.int8,))
    expect_choice("outDType", out_dtype, (torch.int32, torch.int64, *FLOATS))
    expect_choice("transB", trans_b, (True,))
    expect_unset(formatB=nz_b)
    rows, depth = matrix_size("mat1", mat1, trans_a, nz_a)
    if depth % 8 != 0:
        raise ArgumentError("mat1", "have a K that is a multiple of 8", f"K = {depth}")
    expect_shape("mat2", mat2, (depth // 2, "N"))
    expect_dtype("idx", idx, torch.uint8, torch.int8)
    expect_device(mat1.device, idx=idx)
    strips, padded = _index_size(depth, mat2.shape[1])
    if idx.numel() < strips * padded * _INDEX_STRIP:
        expected = f"have {strips * padded * _INDEX_STRIP} bytes (N padded to 16, K to 64)"
        raise ArgumentError("idx", expected, idx.numel())
    return mat1.new_empty(rows, mat2.shape[1], dtype=out_dtype)


def sparse(mat1: Tensor, mat2: Tensor, idx: Tensor, out_dtype: torch.dtype, *flags: bool) -> Tensor:
    sparse_meta(mat1, mat2, idx, out_dtype, *flags)
    positions = _sparse_codes(mat2, idx) + torch.arange(2, device=idx.device)
    # int16, since a pair that names one position twice adds up there.
    kept = mat2.reshape(positions.shape).to(torch.int16)
    dense = kept.new_zeros(*kept.shape[:2], 4).scatter_add_(2, positions, kept)
    trans_a, _, nz_a, _ = flags
    return int8_matmul(logical(mat1, trans_a, nz_a), dense.flatten(1).mT, out_dtype)


def sparse_on_npu(op: Callable[..., Tensor], mat1: Tensor, mat2: Tensor, idx: Tensor, *rest: Any) -> Tensor:
    _sparse_codes(mat2, idx)
    return op(mat1, mat2, idx, *rest)


def _index_size(depth: int, columns: int) -> tuple[int, int]:
    """How many strips the index has, and how many rows each."""
    return (depth + 63) // 64, (columns + 15) // 16 * 16


def _sparse_codes(mat2: Tensor, idx: Tensor) -> Tensor:
    """The checked 2-bit code of each kept value, as (N, K / 4, 2)."""
    depth, columns = 2 * mat2.shape[0], mat2.shape[1]
    strips, padded = _index_size(depth, columns)
    tiled = idx.reshape(-1)[: strips * padded * _INDEX_STRIP].view(strips, padded, _INDEX_STRIP)
    packed = nz.untile(tiled)[:columns, : depth // 8]
    codes = torch.stack([packed >> shift for shift in (0, 2, 4, 6)], dim=-1) & 3
    if (codes == 3).any():
        raise ArgumentError("idx", "hold 2-bit codes from 0 to 2", 3)
    return codes.view(columns, depth // 4, 2)
