"""Matmuls fused with a quantisation, a dequantisation or a choice of epilogues."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import FMT, CatlassFamily
from opreg_core import Limit
from opreg_core.authoring.limits import typed

family = CatlassFamily("fused")

_OPERANDS = """mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. formatA and formatB say
that an operand's memory is in the NZ layout. The result is (M, N) in outDType."""
_HALF_OUT = typed("outDType", "float16", "bfloat16")


def _keeps_slope(call: Any) -> Any:
    slope = call.negative_slope
    return call.mode != "leaky_relu" or abs(round(slope, 6) - slope) <= 1e-5 * abs(slope)


family.add(
    "ascend950_svd_quant_matmul",
    "Tensor x, Tensor svd1, Tensor svd2, Tensor w, Tensor w_scale, Tensor smooth_scale, float qmax=8.0",
    doc="""SVDQuant: a low-rank product in float16, plus a product of MX FP4 activations and weights.

With xs = x * smooth_scale the result is (xs @ svd1) @ svd2 + quantise(xs) @ W.T, float16 (M, N). x (M, K),
svd1 (K, R), svd2 (R, N) and smooth_scale (K,) are float16, and K is even. w is int8, read flat as
(N, K / 2) with two FP4 codes a byte, and w_scale is float8_e8m0fnu, read flat as (N, ceil(K / 64), 2).
Each block of 32 of xs is scaled by the smallest power of two that brings its peak to at most qmax.""",
    kernel="svd_quant",
    limits=(
        Limit("R is at most 128", lambda call: call.svd1.shape[1] <= 128),
        Limit("qmax is from 6 to 12", lambda call: 6 <= call.qmax <= 12),
    ),
    column_major=("svd1", "svd2"),
)
family.add(
    "ascend950_dual_level_quant_mx_batch_matmul",
    "Tensor mat1, Tensor mat2",
    doc="""Quantise two batches of matrices to FP4 under two levels of scales, and multiply them.

mat1 is (B, M, K) and mat2 is (B, N, K), both float16 or both bfloat16, with K even. Each block of 512 along
K is divided by a float32 scale, its peak over 6, and then quantised to MX FP4 in blocks of 32.
The results are the bfloat16 product (B, M, N), then for mat1 and for mat2 the float32 scales
(B, rows, ceil(K / 512)) and the float8_e8m0fnu ones (B, rows, 2 ceil(K / 64)). As in the vendor's kernel the
float32 scales are never multiplied back, so the product does not approximate mat1 @ mat2.mT.""",
    kernel="dual_level",
    results="(Tensor, Tensor, Tensor, Tensor, Tensor)",
)
family.add(
    "broadcast_matmul_perblock_quant",
    "Tensor a, Tensor b",
    doc="""Multiply a batch of matrices by one matrix, and quantise each product to FP8 with one scale.

a is (B, M, K) and b is (K, N). The product is rounded to bfloat16. The results are its elements,
float8_e4m3fn (B, M, N), and the float32 scales (B,): each matrix's peak, at least 1e-12, over 448.""",
    kernel="per_block",
    samples="quantising_per_block",
    limits=(
        typed("a", "bfloat16"),
        Limit("M is 128 or 256", lambda call: call.a.shape[1] in (128, 256)),
        Limit("N and K are 128", lambda call: call.b.shape == (128, 128)),
        Limit("B is at most 65536", lambda call: len(call.a) <= 65536),
        Limit(
            "neither b nor any matrix of a is all zeros, which gives NaN",
            lambda call: call.a.flatten(1).any(1).all() and call.b.any(),
            inferred=True,
        ),
    ),
    results="(Tensor, Tensor)",
    arch=3510,
)
family.add(
    "ascend950_quant_matmul_per_group_per_block_tla",
    f"Tensor mat1, Tensor mat2, Tensor x1Scale, Tensor x2Scale, ScalarType outDType=float16, {FMT}",
    doc=f"""Multiply int8 matrices that have a scale per 128 elements of a row and per 128 x 128 block.

{_OPERANDS}
Whatever the flags, the float32 scales are read flat as (M, ceil(K / 128)) and (ceil(K / 128), ceil(N / 128)).""",
    kernel=".dequant:per_block",
    samples="dequantising_per_block",
    limits=(_HALF_OUT,),
)
family.add(
    "ascend950_matmul_full_dequant",
    "Tensor mat1, Tensor mat2, Tensor? x1Scale=None, Tensor? x2Scale=None, Tensor? bias=None, "
    f'ScalarType outDType=float16, {FMT}, str x1QuantMode="per_token", str x2QuantMode="per_channel"',
    doc=f"""Multiply int8 matrices exactly, apply a float32 scale for each, and add a float32 bias (N,).

{_OPERANDS}
x1QuantMode is "per_token" (x1Scale is (M,)), "per_tensor" (one element) or "default" (no scale).
x2QuantMode is "per_channel" (x2Scale is (N,)), "per_tensor" or "default". Any other string means "default".
A scale must be given exactly when its mode uses one.""",
    kernel=".dequant:full",
    samples="full_dequant",
    limits=(
        _HALF_OUT,
        Limit(
            "x2QuantMode is per_channel or per_tensor",
            lambda call: call.x2QuantMode in ("per_channel", "per_tensor"),
        ),
        Limit(
            "x1QuantMode per_tensor comes with x2QuantMode per_channel and without a bias",
            lambda call: (
                call.x1QuantMode != "per_tensor" or (call.x2QuantMode == "per_channel" and call.bias is None)
            ),
        ),
        Limit(
            "x2QuantMode per_tensor comes with an x1Scale or a bias",
            lambda call: (
                call.x2QuantMode != "per_tensor" or call.x1Scale is not None or call.bias is not None
            ),
        ),
    ),
)
family.add(
    "ascend950_matmul_evg",
    "Tensor mat1, Tensor mat2, Tensor extra, ScalarType outDType, str mode, float negative_slope, "
    "bool transA, bool transB, bool formatA, bool formatB",
    doc=f"""Multiply two matrices, round the product C to outDType, and apply the epilogue that mode names.

{_OPERANDS}
mode is an EvgPostprocessMode or its value: "add" gives C + extra for an (M, N) extra; "add_ub" does too,
but only in float32 and without flags; "bias" adds an (N,) extra to every row; "leaky_relu" (with
negative_slope), "sigmoid", "silu" and "tanh" apply that function and ignore extra.""",
    kernel=".evg:matmul",
    samples="evg",
    limits=(
        typed("mat1", "float32", "float16", inferred=True),
        Limit("mat2 has the dtype of mat1", lambda call: call.mat2.dtype == call.mat1.dtype),
        Limit(
            "an extra that is added has the dtype outDType",
            lambda call: call.mode not in ("add", "bias") or call.extra.dtype == call.outDType,
        ),
        Limit("negative_slope survives rounding to six decimals", _keeps_slope, inferred=True),
    ),
    raw_name="matmul_evg",
    wrapper=".evg:wrapper",
)
