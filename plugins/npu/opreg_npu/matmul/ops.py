"""Declares the family. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.chips import A2, ASCEND_950
from opreg_ascend.dtypes import FP4, type_name
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.dtypes import dtype_name
from opreg_npu.declaring import chip_types, is_transposed, short_lines
from opreg_npu.sharding.rules import sharded_as

family = Family("npu", "opreg_npu.matmul", vendor_module="torch_npu", limits=[NO_BFLOAT16])

CARRIERS = """An int32 operand holds 8 int4, the first in the lowest nibble, and a float32 weight beside another x
    holds 8 e2m1. A *_dtype argument says how to read a tensor's bytes, as hifloat8 and FP4 (2 to a byte) need.
    A weight is packed along N if it has K rows, else along K. A one-byte scale is e8m0, and an int64 one is
    packed as by npu_trans_quant_param."""


def _usual_blocks(call: Any) -> bool:
    tokens = call.pertoken_scale
    if tokens is None or tokens.dim() < 2 or dtype_name(tokens) != "float32" or tokens.shape[-1] == 1:
        return True
    usual = ((0, 1, 128), (0, 1, 128), (0, 128))
    return all(size in allowed for size, allowed in zip(call.group_sizes or (), usual, strict=False))


def _fp4_depth(call: Any) -> bool:
    if call.x1.dim() < 2 or (type_name(call.x1_dtype) or dtype_name(call.x1)) not in FP4:
        return True
    depth = call.x1.shape[-1] * (1 if is_transposed(call.x1) else 2)
    return bool(depth > 2 and depth % 2 == 0)


family.op(
    "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None, "
    "Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, int? x2_dtype=None, "
    "int? pertoken_scale_dtype=None, int? scale_dtype=None, int[]? group_sizes=None, Tensor? y_scale=None) "
    "-> Tensor",
    doc=f"""Multiply quantised x1 [..., M, K] by quantised x2 [..., K, N], and scale the product.

    scale belongs to x2, and pertoken_scale (p) to x1. bias is [N] or [..., 1, N]. The first mode that fits:

    MX: e8m0 scale [..., K/64, N, 2] and p [..., M, K/64, 2], or unpaired [K/32, N] and [M, K/32].
        (x1 * p) @ (x2 * scale) + bias
    W4A8: int8 x1 and int4 x2; scale [K/256, N], offset [N], p [M, 1].
        ((x1 - 8) @ (x2 * scale) + offset) * p
    W4A4 groups: both int4; scale and offset [K/256, N], p [M, 1].
        (x1 @ ((x2 - offset) * scale)) * p
    Blocks: scale [..., K/gk, N/gn] and p [..., M/gm, K/gk], with group_sizes = [gm, gn, gk].
        (x1 * p) @ (x2 * scale) + bias
    Channels: scale [1] or [N], p [1] or [M].
        (x1 @ x2 + int32 bias) * scale * p + float bias

    {CARRIERS}

    Traps: the result is int8 by default, and only then does a channel's offset count. An int32 result ignores
    scale. A float32 scale without p is packed first and loses 13 bits, unless integers give bfloat16. With a
    packed scale only the offset inside it counts, and a float bias is added before scaling.
    """,
    bundled=True,
    refuses="y_scale",
    limits=[
        *chip_types("x1 x2 scale output_dtype x1_dtype x2_dtype scale_dtype", "x1 x2"),
        short_lines("x1 x2", on=A2),
        Limit(
            "a bfloat16 scale needs a bfloat16 or int32 result",
            lambda call: (
                dtype_name(call.scale) != "bfloat16" or type_name(call.output_dtype) in ("bfloat16", "int32")
            ),
            on=A2,
        ),
        Limit(
            "the blocks of group_sizes must be 1 or 128 long, and 128 along K", _usual_blocks, on=ASCEND_950
        ),
        Limit("FP4 needs an even K above 2", _fp4_depth, on=ASCEND_950),
    ],
)

family.op(
    "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale, Tensor? antiquant_offset=None, "
    "Tensor? quant_scale=None, Tensor? quant_offset=None, Tensor? bias=None, int antiquant_group_size=0, "
    "int inner_precise=0, int? weight_dtype=None) -> Tensor",
    doc=f"""Multiply float x [..., M, K] by a quantised weight [..., K, N].

    x @ ((weight + antiquant_offset) * antiquant_scale) + bias

    weight: int8, int4, FP8, hifloat8 or FP4. It is rounded to the dtype of x once it is scaled.
    antiquant_scale, antiquant_offset: one element, N, or [K / antiquant_group_size, N]; e8m0 [K/32, N] for FP4.
    quant_scale, quant_offset: one element or N. They make the result int8.

    {CARRIERS}

    Traps: antiquant_offset is added. Beside a packed quant_scale only the offset inside it counts.
    inner_precise is a tuning hint without effect.
    """,
    bundled=True,
    limits=[
        *chip_types("x weight antiquant_scale weight_dtype", "weight"),
        short_lines("x weight", on=A2),
        Limit(
            "bias must be float16, or float32 for a bfloat16 x",
            lambda call: (
                call.bias is None
                or dtype_name(call.bias) == ("float32" if dtype_name(call.x) == "bfloat16" else "float16")
            ),
            on=A2,
        ),
    ],
)

family.op(
    "npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None, Tensor? scale=None, "
    "int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None, int? batch_split_factor=1) -> Tensor",
    doc="""Multiply [B, M, K] by [B, K, N], and return the product as [M, B, N].

    perm_x1: [0, 1, 2], or [1, 0, 2] for an input [M, B, K].
    perm_x2: [0, 1, 2], or [0, 2, 1] for a weight [B, N, K].
    perm_y: [1, 0, 2].
    scale: packed int64 [B * N]. It makes the result int8 [M, 1, B * N].
    batch_split_factor: f above 1 makes the result [f, M, B * N / f].

    Traps: batch_split_factor splits B, not N. bias must be None.
    """,
    bundled=True,
    limits=[
        *chip_types("input"),
        Limit(
            "K and N must be multiples of 16",
            lambda call: all(size % 16 == 0 for size in call.weight.shape[1:]),
            on=A2,
        ),
    ],
    rules=sharded_as("transpose_batchmatmul"),
)
