"""Grouped matmuls, in floats and in int8: the groups split M or K."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from opreg_catlass.declarations.limits import FLOAT16_OUT, NO_FORMAT, NO_USE_NZ, dtype_is, scale_dtypes, unset
from opreg_catlass.rows import FMT, USE_NZ, Row
from opreg_core import Factory, Limit

_FLOAT = "opreg_catlass.kernels.grouped"
_INT8 = "opreg_catlass.kernels.dequant"
_SAMPLES = "opreg_catlass.samples.grouped"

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
    unset("transB"),
    NO_USE_NZ,
)


def _grouped(
    name: str,
    parameters: str,
    doc: str,
    kernel: str,
    *limits: Limit,
    axis: str = "M",
    arch: int = 2201,
    list_dtype: str = "int64",
    samples: str = "",
    **rest: Any,
) -> Row:
    """`kernel` is "module:name". Its meta is name_meta, and its samples have that name too."""
    parameters = f"{_OPERANDS}, {parameters}"
    trans_a_at = parameters.partition("transA")[0].count(",")
    function = kernel.partition(":")[2]
    return Row(
        name,
        parameters,
        doc=doc,
        arch=arch,
        kernel=kernel,
        meta=f"{kernel.removesuffix('_gelu')}_meta",
        samples=f"{_SAMPLES}:{samples or function}" + ("_int32" if list_dtype == "int32" else ""),
        limits=(dtype_is("groupList", list_dtype, inferred=False), *limits),
        on_npu=Factory(
            "opreg_catlass.kernels.groups:on_npu", axis, list_dtype, trans_a_at, function == "slice_k"
        ),
        **rest,
    )


def _out(dtype: str, flags: str = USE_NZ) -> str:
    return f"ScalarType outDType=torch.{dtype}, {flags}"


def _slice_m(name: str, *limits: Limit, arch: int) -> Row:
    doc = f"Multiply each group of rows by its own matrix.\n\n{_M_SPLIT}"
    return _grouped(name, _out("float16"), doc, f"{_FLOAT}:slice_m", *limits, arch=arch)


def _slice_m_dequant(name: str, out: str, *limits: Limit, **rest: Any) -> Row:
    doc = (
        "Multiply each group of int8 rows by its own int8 matrix, and dequantise.\n\n"
        f"{_M_SPLIT} Each exact product is multiplied by scale, (G, N), and by perTokenScale, (M,)."
    )
    return _grouped(
        name, f"{_SCALES}, {_out(out)}", doc, f"{_INT8}:slice_m", *limits, samples="slice_m_dequant", **rest
    )


_SCALES_2201 = scale_dtypes("perTokenScale")

ROWS = (
    _slice_m("grouped_matmul_slice_m", *_M_FLAGS_2201, arch=2201),
    _slice_m("ascend950_grouped_matmul_slice_m", NO_USE_NZ, arch=3510),
    _grouped(
        "grouped_matmul_slice_m_gelu",
        _out("float16"),
        "Multiply each group of rows by its own matrix and apply GELU in its tanh form.\n\n"
        f"mat1 is (M, K) and mat2 is (G, K, N). {_LIST} The result is float16 (M, N); rows after the last "
        "group are zeros.",
        f"{_FLOAT}:slice_m_gelu",
        FLOAT16_OUT,
        NO_USE_NZ,
        arch=3510,
        samples="slice_m",
        wrapper="opreg_catlass.wrappers:slice_m_gelu",
    ),
    _grouped(
        "grouped_matmul_slice_k",
        _out("float16"),
        f"Multiply two matrices over each slice of K separately.\n\n{_K_SPLIT}",
        f"{_FLOAT}:slice_k",
        *_SLICE_K_FLAGS,
        axis="K",
    ),
    _grouped(
        "grouped_matmul",
        _out("float16"),
        f"Multiply pairs of matrices that differ in K.\n\n{_K_SPLIT} {_PACKED}",
        f"{_FLOAT}:packed_k",
        NO_USE_NZ,
        _NO_EMPTY_GROUP,
        _groups_at_most(256),
        axis="K",
    ),
    _grouped(
        "group_gemm",
        f"ScalarType outDType=torch.float16, float alpha=1.0, float beta=0.0, {FMT}",
        f"Multiply pairs of matrices that differ in K, and scale by alpha + beta.\n\n{_K_SPLIT} {_PACKED}",
        f"{_FLOAT}:group_gemm",
        NO_FORMAT,
        _NO_EMPTY_GROUP,
        _groups_at_most(32),
        axis="K",
    ),
    _slice_m_dequant(
        "grouped_matmul_slice_m_per_token_dequant",
        "float16",
        _SCALES_2201,
        *_M_FLAGS_2201,
        list_dtype="int32",
        raw_name="grouped_matmul_slice_m_per_token_dequant_moe",
    ),
    _slice_m_dequant(
        "grouped_matmul_slice_m_per_token_dequant_multistage",
        "bfloat16",
        _SCALES_2201,
        *_M_FLAGS_2201,
        raw_name="grouped_matmul_slice_m_per_token_dequant",
    ),
    _slice_m_dequant(
        "ascend950_grouped_matmul_slice_m_per_token_dequant",
        "float16",
        _only_for_one_group("transB"),
        NO_USE_NZ,
        arch=3510,
    ),
    _grouped(
        "grouped_matmul_slice_k_per_token_dequant",
        f"{_SCALES}, {_out('bfloat16')}",
        f"Multiply two int8 matrices over each slice of K separately, and dequantise.\n\n{_K_SPLIT} "
        "Each exact product is multiplied by scale, (G, N), and by perTokenScale, (G, M).",
        f"{_INT8}:slice_k",
        _SCALES_2201,
        *_SLICE_K_FLAGS,
        _NO_EMPTY_GROUP,
        axis="K",
        samples="slice_k_dequant",
    ),
    _grouped(
        "ascend950_grouped_matmul_slice_m_per_tensor_per_channel_dequant",
        f"Tensor perChannelScale, float scalePerTensor=1.0, int quantMode=0, {_out('float16')}",
        "Multiply each group of int8 rows by its own int8 matrix, and apply one shared scale.\n\n"
        f"{_M_SPLIT} quantMode 0 multiplies by scalePerTensor. quantMode 1 multiplies by perChannelScale, "
        "int64 (N,), whose low 32 bits are a float32's.",
        f"{_INT8}:per_channel",
        NO_USE_NZ,
        arch=3510,
    ),
)
