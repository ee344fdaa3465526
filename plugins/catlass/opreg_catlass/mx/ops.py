"""Matmuls of MX operands, dense and grouped: FP8 or FP4 elements with an e8m0 scale per 32 along K."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import CatlassFamily
from opreg_core import Limit, TorchNeed
from opreg_core.authoring.limits import typed, unset

family = CatlassFamily("mx")

_MATRICES = "Tensor mat1, Tensor mat2"
_SCALES = "Tensor mx_scale_a, Tensor mx_scale_b"
_FLAGGED = f"{_MATRICES}, {_SCALES}, bool transA=False, bool transB=True"

_SHAPES = "mat1 is (M, K), or (K, M) with transA; mat2 is (N, K), or (K, N) with transB=False."
_SCALE_ORDER = """Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2)."""
_FP4 = """A float4_e2m1fn_x2 operand has its logical shape: its packed rows (the earlier element in the low
nibble, each row on a new byte) lie back to back at the start, and the other bytes are ignored."""
_GROUPS = """The rows of mat1 (M, K) form G consecutive groups, and group g is multiplied by weight g. The scales of
the weights have G in front."""
_INT64_GROUPS = typed("groupList", "int64")


def _row(name: str, parameters: str, kernel: str, doc: str, *limits: Limit, **rest: Any) -> None:
    family.add(f"ascend950_{name}", parameters, kernel=kernel, doc=doc, limits=limits, **rest)


def _finalize_routing(suffix: str, how: str) -> None:
    _row(
        f"fp8_mx_grouped_matmul_finalize_routing{suffix}",
        f"{_MATRICES}, {_SCALES}, Tensor group_list, Tensor logit, Tensor row_index, Tensor bias, "
        "Tensor shared_input, bool trans_a, bool trans_b, int batch, int data_parallel_size, "
        "float shared_input_weight, int shared_input_offset, int group_list_type",
        ".routing:finalize_routing",
        f"""Multiply groups of MX FP8 rows by their experts, and sum the weighted rows per token{how}.

{_GROUPS} mat2 is (G, K, N), or (G, N, K) with trans_b. The int64 group_list holds running
totals if group_list_type is 0, and otherwise sizes.
{_SCALE_ORDER}
The result is float32 (batch, N). Row p of group g adds logit[p] * (product[p] + bias[g]) to row row_index[p].
The rows from shared_input_offset on also get shared_input_weight * shared_input. logit is float32 and
row_index int64, both (M,). bias (G, N) and shared_input (batch // data_parallel_size, N) are bfloat16;
pass an empty tensor to omit either.""",
        unset("trans_a", inferred=True),
        wrapper=".routing:wrapper",
        on_npu=".routing:on_npu",
    )


_row(
    "fp8_mx_matmul_aswt",
    _FLAGGED,
    "fp8_matmul",
    f"Multiply two MX FP8 matrices (e4m3 or e5m2), giving float32 (M, N).\n\n{_SHAPES}\n{_SCALE_ORDER}",
)
_row(
    "fp4_mx_matmul_aswt",
    _FLAGGED,
    "fp4_matmul",
    f"Multiply two MX FP4 matrices, giving float32 (M, N).\n\n{_SHAPES}\n{_FP4}\n{_SCALE_ORDER}",
    needs=TorchNeed("2.8", "the float4_e2m1fn_x2 dtype"),
)
_row(
    "fp8_mx_batch_matmul",
    _FLAGGED,
    "batch_matmul",
    f"""Multiply two batches of MX FP8 matrices, giving bfloat16 (B, M, N).

mat1 is (B, M, K) and mat2 is (B, N, K), both float8_e4m3fn; the flags must keep their defaults.
{_SCALE_ORDER} B goes in front.""",
)
_row(
    "a8w4_mx_matmul",
    f"{_MATRICES}, {_SCALES}",
    "a8w4_matmul",
    """Multiply MX FP8 activations by MX FP4 weights, giving float32 (M, N).

mat1 is float8_e4m3fn (M, K), with K even. mat2 is int8, read flat as (N, K / 2): two FP4 codes a byte, the
earlier in the low nibble. The float8_e8m0fnu scales, one per 32 elements along K, are (M, K2, 2) and
(N, K2, 2) with K2 = ceil(K / 64). N is taken from mx_scale_b, which must be 3-D.""",
)
_row(
    "mx_grouped_matmul_slice_m",
    f"{_MATRICES}, Tensor groupList, {_SCALES}, bool transA=False, bool transB=False, "
    "bool enable_aswt=False, bool enable_preload=False",
    ".grouped:slice_m",
    f"""Multiply groups of MX rows by a weight each, giving float32 (M, N).

{_GROUPS} mat2 is (G, K, N), or (G, N, K) with transB. Both are FP8, or both FP4.
groupList holds the groups' sizes, not running totals, and rows after the last group are zero. The last
two flags change only the scheduling on Ascend.
{_FP4}
{_SCALE_ORDER}""",
    _INT64_GROUPS,
    unset("transA", inferred=True),
    on_npu=".grouped:slice_m_on_npu",
)
_row(
    "a8w4_grouped_mx_matmul",
    f"{_MATRICES}, Tensor groupList, {_SCALES}",
    ".grouped:a8w4",
    """Multiply groups of MX FP8 rows by an MX FP4 weight each, giving float32 (M, N).

mat1 is float8_e4m3fn (M, K). groupList holds the sizes of its G consecutive groups of rows; later rows are
zero. The float8_e8m0fnu scales are (M, K2, 2) and (G, N, K2, 2) with K2 = ceil(K / 64); G may be left out
if it is 1. mat2 is int8, and holds two FP4 codes a byte in the order (G, ceil(K / 32), Np, 32), where Np is
N rounded up to 16.""",
    _INT64_GROUPS,
    Limit(
        "K is a multiple of 32 and N of 16",
        lambda call: call.mat1.shape[1] % 32 == 0 == call.mx_scale_b.shape[-3] % 16,
        inferred=True,
    ),
    on_npu=".grouped:slice_m_on_npu",
)
_row(
    "fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant",
    f"{_MATRICES}, {_SCALES}, Tensor group_list, bool transB=True",
    ".grouped:swiglu",
    f"""Multiply groups of MX FP8 rows by a weight each, apply SwiGLU, and quantise to MX FP8 again.

{_GROUPS} mat2 is (G, N, K), or (G, K, N) with transB=False; N is a multiple of 128 and G at
most 1024. The int64 group_list holds the groups' sizes.
{_SCALE_ORDER}
Of the product C, silu(C[:, :N/2]) * C[:, N/2:] is rounded to bfloat16 and quantised in blocks of 32 columns.
The result is a list: the elements, (M, N/2) in the dtype of mat1, and their scales, (M, N/64).""",
    results="Tensor[]",
    on_npu=".grouped:swiglu_on_npu",
)
_finalize_routing("", "")
_finalize_routing("_no_deter", " (on Ascend: in any order)")
