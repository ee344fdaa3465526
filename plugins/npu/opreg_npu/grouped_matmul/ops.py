"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family
from opreg_npu.grouped_matmul import limits
from opreg_npu.matmul.ops import CARRIERS

family = Family("npu", "opreg_npu.grouped_matmul", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_GROUPED = (
    "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, Tensor[]? offset=None, "
    "Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, "
    "{}? group_list=None, Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None, "
    "Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None, int? group_list_type=0, "
    "int? act_type=0, {}) -> Tensor[]"
)
_REFUSED = "offset activation_input activation_quant_scale activation_quant_offset"

family.op(
    "npu_grouped_matmul"
    + _GROUPED.format(
        "Tensor",
        "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None, "
        "int? scale_dtype=None, int? per_token_scale_dtype=None",
    ),
    doc=f"""Multiply each group of rows by its own expert's weight. The result is a list.

    weight: one [E, K, N] or E of [K, N]. bias, scale and the antiquant lists are stacked or listed likewise.
    group_list: by group_list_type, 0: cumulative ends; 1: counts; 2: rows of (expert, count), up to the first
        count of 0. Rows after the groups give 0, and groups after the rows are cut off.
    group_type: -1 pairs x[i] with weight[i]; 0 cuts x [M, K] by rows, or takes an x per expert; 2 cuts K, for
        the weights' gradient: x [M, K] and weight [K, N] give [groups, M, N].
    split_item: 0 or 1 for a result per group, 2 or 3 for one result.
    output_dtype: by default that of x.

    For one expert, with p its rows of per_token_scale, the first mode that fits:

    MX: e8m0 p, and e8m0 scale or antiquant_scale. As npu_quant_matmul.
    Weight only: antiquant_scale [N] or [groups, N]. As npu_weight_quant_batchmatmul.
    W4A8: int8 x, int4 weight, scale [N] or [groups, N]. ((x - 8) @ (weight * scale) + bias) * p
    W4A4: both int4. (x @ (weight * scale)) * p
    Blocks: 8-bit floats, p [M, K/128], scale [K/128, N/128]. As npu_quant_matmul.
    W8A8: scale [N] or one value. (x @ weight + int32 bias) * scale * p + float bias, and for a 16-bit result
        then act_type: 1 ReLU, 2 tanh GELU, 4 v * sigmoid(1.702 v), 5 SiLU.
    Floats: x @ weight + bias

    {CARRIERS}

    Traps: group_type must be given. There is no derivative: trainers wrap the op in an autograd.Function.
    An int32 result ignores scale. tuning_config is a hint without effect.
    """,
    bundled=True,
    refuses=_REFUSED,
    limits=[*limits.GROUPED, *limits.GROUP_TYPES],
)

family.op(
    "npu_grouped_matmul.List" + _GROUPED.format("int[]", "ScalarType? output_dtype=None"),
    "listed",
    doc="""With a Python list as group_list: group_type 0, with cumulative ends.

    Traps: as the vendor's does, this overload ignores group_type, group_list_type, act_type and per_token_scale.
    """,
    bundled=True,
    refuses=_REFUSED,
    limits=limits.GROUPED,
)

_SWIGLU = """C [M, N] is the product of npu_grouped_matmul in float32, with weight_scale as scale and x_scale as
    per_token_scale. silu(left half of C) * right half is quantised row by row, into y [M, N/2] and a float32
    scale [M]. Rows after the groups give 0. A 5-D weight is tiled, [E, N/c, K/16, 16, c]."""

family.op(
    "npu_grouped_matmul_swiglu_quant(Tensor x, Tensor weight, Tensor group_list, Tensor weight_scale, "
    "Tensor x_scale, *, Tensor? bias=None, Tensor? offset=None) -> (Tensor, Tensor, Tensor)",
    ".swiglu:first",
    doc=f"""A grouped W8A8 or W4A8 matmul, SwiGLU, and quantisation to int8. Returns (y, scale, a 0-dim zero).

    {_SWIGLU}

    group_list: cumulative ends.
    bias: [E, N], W4A8's correction for multiplying x - 8.

    Traps: weight_scale tells N, and further columns of weight are left out.
    """,
    bundled=True,
    refuses="offset",
    limits=limits.SWIGLU,
)

family.op(
    "npu_grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight, Tensor[] weight_scale, Tensor x_scale, "
    "Tensor group_list, *, Tensor? smooth_scale=None, Tensor[]? weight_assist_matrix=None, Tensor? bias=None, "
    "int? dequant_mode=0, int? dequant_dtype=6, int? quant_mode=0, int? quant_dtype=1, int? group_list_type=0, "
    "int[]? tuning_config=None, int? x_dtype=None, int? weight_dtype=None, int? weight_scale_dtype=None, "
    "int? x_scale_dtype=None) -> (Tensor, Tensor)",
    ".swiglu:second",
    doc=f"""A grouped quantised matmul, SwiGLU, and quantisation. Returns (y, scale).

    {_SWIGLU}

    group_list: cumulative ends, or counts with group_list_type 1.
    weight_assist_matrix: [E, N], W4A8's correction for multiplying x - 8.
    smooth_scale: [E] or [E, N/2], which W4A4 multiplies by before it quantises.
    quant_dtype: FP8 or hifloat8. Any other means int8.
    quant_mode: 2, with weight_scale_dtype set, is MX. The SwiGLU is rounded to bfloat16, y is FP8 or packed
        FP4, and scale is float8_e8m0fnu [M, N/128, 2].

    Traps: the positional arguments are not in the first version's order. The shapes tell the mode, so
    dequant_mode has no effect; nor have dequant_dtype and tuning_config.
    """,
    bundled=True,
    refuses="bias",
    limits=[*limits.SWIGLU, limits.MX_SWIGLU],
)

_ADD = (
    "Tensor x, Tensor weight, Tensor group_list, *, bool transpose_x=True, bool transpose_weight=False, "
    "int group_type=2, int? group_list_type=0)"
)
_ADD_DOC = """input[g] += x[rows of g].T @ weight[rows of g], in float32

    input: float32 [G, M, N] or [G * M, N].
    x, weight: [K, M] and [K, N].
    group_list: [G] cumulative ends, or counts with group_list_type 1."""

family.op(
    f"npu_grouped_matmul_add_(Tensor(a!) input, {_ADD} -> Tensor(a!)",
    ".accumulate:add_in_place",
    doc=f"""Add each expert's weight gradient to input, and return input.

    {_ADD_DOC}
    """,
    bundled=True,
    refuses="transpose_x transpose_weight group_type",
    limits=limits.ACCUMULATE,
)

family.op(
    f"npu_grouped_matmul_add(Tensor input, {_ADD} -> Tensor",
    ".accumulate:add",
    doc=f"""Add each expert's weight gradient to input, and return a copy of it.

    {_ADD_DOC}

    Traps: input is written, although the name and the schema do not say so.
    """,
    bundled=True,
    refuses="transpose_x transpose_weight group_type",
    writes=("input",),
    limits=limits.ACCUMULATE,
)
