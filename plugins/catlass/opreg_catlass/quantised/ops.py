"""Dense matmuls of int8, int4, float8 and 2:4 sparse operands."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import FMT, USE_NZ, CatlassFamily
from opreg_catlass.limits import FLOAT16_OUT, depth_at_most, scale_dtypes
from opreg_core import Limit
from opreg_core.authoring.limits import typed, unset

family = CatlassFamily("quantised")

_FMT_TRANS_B = FMT.replace("transB=False", "transB=True")
_ONLY_TRANS_A = unset("transB formatA formatB", inferred=True)
_INT4 = "int4 values are two's complement, two to an int8, the earlier one in the low bits."


def _dequant_doc(how: str, token_scale: str) -> str:
    return (
        f"Multiply two int8 matrices and dequantise{how}.\n\n"
        "mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. The exact product "
        f"is multiplied by scale (N floats) and by {token_scale} (M floats), and rounded to outDType."
    )


def _dequant_tla(name: str, how: str, *limits: Limit) -> None:
    family.add(
        name,
        "Tensor mat1, Tensor mat2, Tensor scale, Tensor per_token_scale, "
        f"ScalarType outDType=bfloat16, {_FMT_TRANS_B}",
        doc=_dequant_doc(f" (on Ascend: {how})", "per_token_scale"),
        kernel=".dequant:DENSE_TLA.kernel",
        meta=".dequant:DENSE_TLA.meta",
        samples="dequant",
        limits=(scale_dtypes("per_token_scale", float32_out=True), *limits),
    )


def _narrow(name: str, kernel: str, doc: str, *limits: Limit, rest: str = "", **more: Any) -> None:
    family.add(
        name,
        "Tensor mat1, Tensor mat2, " + (rest or f"ScalarType outDType=float16, {FMT}"),
        doc=doc,
        kernel=kernel,
        limits=limits,
        **more,
    )


family.add(
    "quant_matmul",
    f"Tensor mat1, Tensor mat2, Tensor scale, Tensor perTokenScale, ScalarType outDType=float16, {USE_NZ}",
    doc=_dequant_doc("", "perTokenScale"),
    kernel=".dequant:DENSE.kernel",
    meta=".dequant:DENSE.meta",
    samples="dequant",
    limits=[scale_dtypes("perTokenScale")],
)
_dequant_tla("quant_optimized_matmul_tla", "padding and preloading")
_dequant_tla("quant_matmul_full_loadA_tla", "keeping mat1's tile on the chip", depth_at_most(2048))
_dequant_tla("quant_multi_core_splitk_matmul_tla", "splitting K over cores")
_narrow(
    "w8a16_matmul",
    "w8a16",
    "Multiply float16 activations (M, K) by int8 weights (K, N), with no scale or zero point.",
    typed("mat1", "float16"),
    FLOAT16_OUT,
    _ONLY_TRANS_A,
)
_narrow(
    "w4a8_matmul",
    "w4a8",
    "Multiply int8 activations by int4 weights, and by the vendor's fixed factor of 1.5.\n\n"
    f"mat1 is (M, K), or (K, M) with transA, and mat2 is (K, N / 2). {_INT4}",
    FLOAT16_OUT,
    _ONLY_TRANS_A,
)
_narrow(
    "a2_fp8_e4m3_matmul",
    "fp8",
    "Multiply two float8_e4m3fn matrices, (M, K) and (K, N), which may come as int8 or uint8 views.\n\n"
    "As on Ascend, transA and transB only say where the sizes are: the bytes are reshaped, not "
    "transposed. The format flags are ignored, and the two NaN codes mean 480 and -480.",
    FLOAT16_OUT,
    reads_nz=False,
)
_narrow(
    "sparse_matmul_tla",
    "sparse",
    "Multiply an int8 matrix exactly by one that keeps two of every four entries along K.\n\n"
    "mat1 is (M, K), with K a multiple of 8. mat2 has the shape (K / 2, N), but its memory is the kept "
    "values as (N, K / 2). idx is uint8, flat (ceil(K / 64), N rounded up to 16, 8), with two bits per "
    "kept value: the first of a pair stores its position among the four, the second its position minus 1.",
    typed("outDType", "int32", inferred=True),
    unset("transA formatA formatB", inferred=True),
    depth_at_most(65536),
    rest=f"Tensor idx, ScalarType outDType=int32, {_FMT_TRANS_B}",
    on_npu="sparse_on_npu",
)
_narrow(
    "w4a4_matmul_per_token_per_channel_dequant",
    "w4a4",
    "Multiply two int4 matrices and dequantise to bfloat16, whatever outDType says.\n\n"
    "mat1 is (M, K / 2). mat2 has the shape (K, N / 2), and its memory is the NZ layout of (K, N), or of "
    f"(N, K) with transB. {_INT4} scale is int64 (N,), whose low 32 bits are a float32's; "
    "per_token_scale is float32 (M,).",
    unset("transA", inferred=True),
    rest="Tensor scale, Tensor per_token_scale, ScalarType outDType=bfloat16, "
    "bool transA=False, bool transB=False",
)
