"""Quantising as Ascend's kernels do it, and the scales that they take packed in 64-bit integers.

A `kind` is the name of a type, as in `opreg_ascend.dtypes`. Four-bit results come one to a byte, since ops
pack them differently: see `pack_nibbles` and `pack_int4_words` in `opreg_core.maths.quantise`.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from opreg_ascend.dtypes import E1M2, E2M1, E4M3, E5M2, FP4, FP8, HIFLOAT8, storage_dtype
from opreg_ascend.hifloat8 import decode_hifloat8, encode_hifloat8
from opreg_core.maths import mx
from opreg_core.maths.quantise import as_bytes, unpack_int4_words

QMAX = {"int8": 127, "int4": 7, E4M3: 448, E5M2: 57344, HIFLOAT8: 32768, E2M1: 6, E1M2: 1.75}
_INTEGERS = {"int8": (-128, 127), "int4": (-8, 7), "uint8": (0, 255), "int32": (-(2**31), 2**31 - 1)}
_EMAX = {E4M3: 8, E5M2: 15, E2M1: 2, E1M2: 0}
# A packed matmul scale keeps 19 bits of a float32, and a 9-bit offset higher up.
_KEPT_BITS = 0xFFFFE000
_OFFSET_SHIFT = 37


def unpacked_scale(scale: Tensor) -> Tensor:
    """The float32 values whose bits are the low halves of 64-bit integers."""
    return scale.view(torch.int64).to(torch.int32).view(torch.float32)


def read_descale(descale: Tensor) -> Tensor:
    """A descale's value: an int64 one is unpacked, and any other is returned as it is."""
    return unpacked_scale(descale) if descale.dtype is torch.int64 else descale


def pack_scale(scale: Tensor, offset: Tensor | None = None, *, nearest: bool = False) -> Tensor:
    """A matmul's scale and offset in int64. The scale's last 13 bits are cut, or rounded off if `nearest`."""
    bits = scale.float().view(torch.int32).long()
    if nearest:
        bits = bits + 0xFFF + ((bits >> 13) & 1)
    words = (bits & _KEPT_BITS) | (1 << 46)
    if offset is not None:
        words = words | ((to_nine_bits(offset).long() & 0x1FF) << _OFFSET_SHIFT)
    return words.contiguous()


def packed_scale(words: Tensor) -> Tensor:
    """The float32 scale that a matmul reads from a packed one."""
    return unpacked_scale(words.view(torch.int64) & _KEPT_BITS)


def packed_offset(words: Tensor) -> Tensor:
    """The signed offset in a packed scale."""
    return (((words.view(torch.int64) >> _OFFSET_SHIFT) & 0x1FF) ^ 0x100) - 0x100


def to_nine_bits(values: Tensor) -> Tensor:
    """Round and saturate, as a matmul does with its result and its offset before it adds them."""
    return values.float().round().clamp_(-256, 255).nan_to_num_(0.0)


def decode(stored: Tensor, kind: str) -> Tensor:
    """The values that a tensor of any dtype carries: int8 for the integers, else a new float32 tensor.

    Four-bit values lie packed along the last axis, the earliest in the lowest nibble.
    """
    if kind == "int8":
        return stored.view(torch.int8)
    if kind == "int4":
        return unpack_int4_words(stored)
    if kind == E2M1:
        return mx.decode_fp4(as_bytes(stored))
    if kind == E1M2:
        codes = unpack_int4_words(stored)
        return (codes & 7).float().div_(4).copysign_(codes)
    return decode_hifloat8(stored) if kind == HIFLOAT8 else mx.decode_fp8(stored.view(storage_dtype(kind)))


def encode(values: Tensor, kind: str, rounding: str = "rint") -> Tensor:
    """The nearest finite values of a type, from float32. int4 comes as int8, and FP4 as uint8 codes.

    Only FP4 has a choice of `rounding`. As an integer, NaN is 0.
    """
    if kind in FP8:
        return mx.encode_fp8(values, storage_dtype(kind))
    if kind in FP4:
        return mx.encode_fp4(values, rounding, e1m2=kind == E1M2)
    if kind == HIFLOAT8:
        return encode_hifloat8(values)
    # float32 cannot hold the largest int32.
    whole = (values.double() if kind == "int32" else values).round().clamp_(*_INTEGERS[kind])
    return whole.nan_to_num_(0.0).to(torch.int8 if kind == "int4" else storage_dtype(kind))


def encode_scaled(values: Tensor, scales: Tensor, kind: str) -> Tensor:
    """Encode `values / scales`, with zeros where the scale is 0."""
    return encode(values / scales.masked_fill(scales == 0, torch.inf), kind)


def dynamic_quantize(values: Tensor, kind: str = "int8") -> tuple[Tensor, Tensor]:
    """Quantise each row `[..., D]` with its peak at the type's largest value. The scales are float32 `[...]`."""
    values = values.float().contiguous()
    scales = mx.peaks(values) / QMAX[kind]
    return encode_scaled(values, scales, kind), scales.squeeze(-1)


def mx_quantize(
    values: Tensor,
    kind: str,
    *,
    block: int = mx.BLOCK,
    rounding: str = "rint",
    scale_bytes: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Quantise `[..., K]` to FP8 or FP4 in blocks. The scales are e8m0 bytes `[..., pairs of blocks, 2]`.

    `scale_bytes` gives the blocks' uint8 scales from their largest magnitudes. By default a scale puts the
    peak's exponent at the type's largest; `mx.ceiling_scales` is the rule under which nothing saturates.
    """
    blocks = mx.split_blocks(values.float(), block)
    if scale_bytes is None:
        blocks, codes = mx.normalise_blocks(blocks, _EMAX[kind])
    else:
        codes = scale_bytes(mx.peaks(blocks))
        blocks = blocks / mx.decode_scales(codes)
    elements = encode(blocks.flatten(-2)[..., : values.shape[-1]], kind, rounding)
    return elements.contiguous(), mx.split_blocks(codes.squeeze(-1), 2).contiguous()
