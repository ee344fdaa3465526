"""Grouped matmuls, in floats and in int8: the groups split M or K."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from opreg_catlass.declaring import FMT, USE_NZ, CatlassFamily
from opreg_catlass.limits import FLOAT16_OUT, NO_FORMAT, NO_USE_NZ, scale_dtypes
from opreg_core import Factory, Limit
from opreg_core.authoring.limits import typed, unset

family = CatlassFamily("grouped")

_OPERANDS = "Tensor mat1, Tensor mat2, Tensor groupList"
_SCALES = "Tensor scale, Tensor perTokenScale"

_LIST = "groupList holds the G groups' running totals without a leading 0: sizes 2, 0, 3 are [2, 2, 5]."
_M_SPLIT = (
    f"mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. {_LIST} "
    "The result is (M, N); rows after the last group are zeros."
)
_K_SPLIT = (
    f"mat1 is (K, M) with transA, the usual mode, or else (M, K). mat2 is always (K, N). {_LIST} "
    "The result is (G, M, N); an empty group gives zeros."
)
_PACKED = (
    "Without transA, and likewise with transB, that operand's memory holds the groups as separate "
    "(M, Kg) or (N, Kg) matrices, one after another."
)


def _only_for_one_group(flag: str) -> Limit:
    return Limit(
        f"{flag} is False if there are several groups",
        lambda call: not getattr(call, flag) or call.groupList.numel() <= 1,
        inferred=True,
    )


def _groups_at_most(count: int) -> Limit:
    return Limit(f"there are at most {count} groups", lambda call: call.groupList.numel() <= count)


def _has_no_empty_group(call: Any) -> bool:
    return all(start != end for start, end in pairwise([0, *call.groupList.tolist()]))


_NO_EMPTY_GROUP = Limit("no group is empty", _has_no_empty_group, inferred=True)
_M_FLAGS_2201 = (_only_for_one_group("transA"), _only_for_one_group("useNzA"))
_SLICE_K_FLAGS = (
    Limit(
        "transA is True if there are several groups",
        lambda call: call.transA or call.groupList.numel() <= 1,
        inferred=True,
    ),
    unset("transB", inferred=True),
    NO_USE_NZ,
)


def _grouped(
    name: str,
    parameters: str,
    doc: str,
    kernel: str,
    *limits: Limit,
    axis: str = "M",
    list_dtype: str = "int64",
    samples: str = "",
    **rest: Any,
) -> None:
    parameters = f"{_OPERANDS}, {parameters}"
    trans_a_at = parameters.partition("transA")[0].count(",")
    function = kernel.rpartition(":")[2]
    family.add(
        name,
        parameters,
        doc=doc,
        kernel=kernel,
        meta=f"{kernel.removesuffix('_gelu')}_meta",
        samples=(samples or function) + ("_int32" if list_dtype == "int32" else ""),
        limits=(typed("groupList", list_dtype), *limits),
        on_npu=Factory(".groups:on_npu", axis, list_dtype, trans_a_at, function == "slice_k"),
        **rest,
    )


def _out(dtype: str, flags: str = USE_NZ) -> str:
    return f"ScalarType outDType={dtype}, {flags}"


def _slice_m(name: str, *limits: Limit) -> None:
    doc = f"Multiply each group of rows by its own matrix.\n\n{_M_SPLIT}"
    _grouped(name, _out("float16"), doc, "slice_m", *limits)


def _slice_m_dequant(name: str, out: str, *limits: Limit, **rest: Any) -> None:
    doc = (
        "Multiply each group of int8 rows by its own int8 matrix, and dequantise.\n\n"
        f"{_M_SPLIT} Each exact product is multiplied by scale, (G, N), and by perTokenScale, (M,)."
    )
    _grouped(
        name, f"{_SCALES}, {_out(out)}", doc, ".dequant:slice_m", *limits, samples="slice_m_dequant", **rest
    )


_SCALES_2201 = scale_dtypes("perTokenScale")

_slice_m("grouped_matmul_slice_m", *_M_FLAGS_2201)
_slice_m("ascend950_grouped_matmul_slice_m", NO_USE_NZ)
_grouped(
    "grouped_matmul_slice_m_gelu",
    _out("float16"),
    "Multiply each group of rows by its own matrix and apply GELU in its tanh form.\n\n"
    f"mat1 is (M, K) and mat2 is (G, K, N). {_LIST} The result is float16 (M, N); rows after the last "
    "group are zeros.",
    "slice_m_gelu",
    FLOAT16_OUT,
    NO_USE_NZ,
    arch=3510,
    samples="slice_m",
    wrapper="slice_m_gelu_wrapper",
)
_grouped(
    "grouped_matmul_slice_k",
    _out("float16"),
    f"Multiply two matrices over each slice of K separately.\n\n{_K_SPLIT}",
    "slice_k",
    *_SLICE_K_FLAGS,
    axis="K",
)
_grouped(
    "grouped_matmul",
    _out("float16"),
    f"Multiply pairs of matrices that differ in K.\n\n{_K_SPLIT} {_PACKED}",
    "packed_k",
    NO_USE_NZ,
    _NO_EMPTY_GROUP,
    _groups_at_most(256),
    axis="K",
)
_grouped(
    "group_gemm",
    f"ScalarType outDType=float16, float alpha=1.0, float beta=0.0, {FMT}",
    f"Multiply pairs of matrices that differ in K, and scale by alpha + beta.\n\n{_K_SPLIT} {_PACKED}",
    "group_gemm",
    NO_FORMAT,
    _NO_EMPTY_GROUP,
    _groups_at_most(32),
    axis="K",
)
_slice_m_dequant(
    "grouped_matmul_slice_m_per_token_dequant",
    "float16",
    _SCALES_2201,
    *_M_FLAGS_2201,
    list_dtype="int32",
    raw_name="grouped_matmul_slice_m_per_token_dequant_moe",
)
_slice_m_dequant(
    "grouped_matmul_slice_m_per_token_dequant_multistage",
    "bfloat16",
    _SCALES_2201,
    *_M_FLAGS_2201,
    raw_name="grouped_matmul_slice_m_per_token_dequant",
)
_slice_m_dequant(
    "ascend950_grouped_matmul_slice_m_per_token_dequant",
    "float16",
    _only_for_one_group("transB"),
    NO_USE_NZ,
)
_grouped(
    "grouped_matmul_slice_k_per_token_dequant",
    f"{_SCALES}, {_out('bfloat16')}",
    f"Multiply two int8 matrices over each slice of K separately, and dequantise.\n\n{_K_SPLIT} "
    "Each exact product is multiplied by scale, (G, N), and by perTokenScale, (G, M).",
    ".dequant:slice_k",
    _SCALES_2201,
    *_SLICE_K_FLAGS,
    _NO_EMPTY_GROUP,
    axis="K",
    samples="slice_k_dequant",
)
_grouped(
    "ascend950_grouped_matmul_slice_m_per_tensor_per_channel_dequant",
    f"Tensor perChannelScale, float scalePerTensor=1.0, int quantMode=0, {_out('float16')}",
    "Multiply each group of int8 rows by its own int8 matrix, and apply one shared scale.\n\n"
    f"{_M_SPLIT} quantMode 0 multiplies by scalePerTensor. quantMode 1 multiplies by perChannelScale, "
    "int64 (N,), whose low 32 bits are a float32's.",
    ".dequant:per_channel",
    NO_USE_NZ,
)
