"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2, ASCEND_950, INFERENCE
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.authoring.limits import FLOAT, HALF, ranked, typed
from opreg_npu.declaring import ONLY_950, chip_types
from opreg_npu.quant import docs

family = Family("npu", "opreg_npu.quant", vendor_module="torch_npu", limits=[NO_BFLOAT16])

family.op(
    "npu_quantize(Tensor input, Tensor scales, Tensor? zero_points, int dtype, int axis=1, bool div_mode=True) "
    "-> Tensor",
    doc=docs.QUANTIZE,
    limits=[
        *chip_types("input dtype"),
        typed(
            "input scales zero_points",
            *FLOAT,
            when=("without div_mode", lambda call: not call.div_mode),
            on=A2,
        ),
    ],
)

family.op(
    "npu_anti_quant(Tensor x, Tensor scale, *, Tensor? offset=None, int? dst_dtype=None, int? src_dtype=None) "
    "-> Tensor",
    doc=docs.ANTI_QUANT,
    limits=[*chip_types("x scale dst_dtype", "x"), typed("x", "int8", "int32", unless_on=ASCEND_950)],
)

for name, kernel, doc, results in (
    ("npu_dynamic_quant", ".dynamic:symmetric", docs.DYNAMIC_QUANT, "Tensor, Tensor"),
    ("npu_dynamic_quant_asymmetric", ".dynamic:asymmetric", docs.ASYMMETRIC, "Tensor, Tensor, Tensor"),
):
    family.op(
        f"{name}(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None, "
        f'str quant_mode="pertoken", float dst_type_max=0.) -> ({results})',
        kernel,
        doc=doc,
        samples="npu_dynamic_quant",
        bundled=True,
        refuses="dst_type_max",
        limits=[
            *chip_types("input dst_type"),
            Limit(
                'quant_mode must be "pertoken"',
                lambda call: call.quant_mode == "pertoken",
                unless_on=ASCEND_950,
            ),
            typed("input", *HALF, on=A2),
        ],
    )

family.op(
    'npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode="rint", int dst_type=296, '
    "int block_size=32, int? scale_alg=0, float dst_type_max=0., float max_low_bound=0.) -> (Tensor, Tensor)",
    ".dynamic:mx_quant",
    doc=docs.MX_QUANT,
    bundled=True,
    refuses="dst_type_max",
    limits=[ONLY_950],
)

family.op(
    'npu_dynamic_block_quant(Tensor x, *, float min_scale=0., str round_mode="rint", int dst_type=1, '
    "int row_block_size=1, int col_block_size=128, float dst_type_max=0.) -> (Tensor y, Tensor scale)",
    ".dynamic:block_quant",
    doc=docs.BLOCK_QUANT,
    bundled=True,
    refuses="dst_type_max",
    limits=[
        *chip_types("x dst_type"),
        Limit(
            "tiles must be 1 by 128",
            lambda call: (call.row_block_size, call.col_block_size) == (1, 128),
            unless_on=ASCEND_950,
        ),
        typed("x", *HALF, on=A2),
    ],
)

family.op(
    'npu_quant_max(Tensor x, Tensor scale, *, str round_mode="rint", int dst_dtype=291, Tensor? group_list=None) '
    "-> (Tensor, Tensor)",
    doc=docs.QUANT_MAX,
    limits=[ONLY_950],
)

family.op(
    "npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor",
    doc=docs.TRANS_QUANT_PARAM,
)

family.op(
    "npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor",
    doc=docs.INT4PACK,
    limits=[
        Limit("there is no int4", on=INFERENCE),
        typed("weight", "int32", unless_on=ASCEND_950),
        ranked("weight", 2, unless_on=ASCEND_950),
    ],
)

family.op(
    "npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1, Tensor? zero_points1, "
    "Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None, *, int axis=-1, float epsilon=1e-06, "
    "bool div_mode=True, int? dst_type=None) -> (Tensor, Tensor, Tensor)",
    ".norms:static",
    doc=docs.NORM_QUANT,
    bundled=True,
    limits=[
        *chip_types("x1 dst_type"),
        typed("x1 x2", *HALF, on=A2),
        Limit("a row must have at least 32 values", lambda call: call.gamma.numel() >= 32, on=INFERENCE),
    ],
)

family.op(
    "npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *, Tensor? smooth_scale1=None, "
    "Tensor? smooth_scale2=None, Tensor? beta=None, float epsilon=1e-06, bool[2]? output_mask=None, "
    "int? y_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    ".norms:dynamic",
    doc=docs.NORM_DYNAMIC_QUANT,
    bundled=True,
    limits=[*chip_types("x1 y_dtype"), typed("x1 x2", *HALF, on=A2)],
)

family.op(
    "npu_dequant_swiglu_quant(Tensor x, *, Tensor? weight_scale=None, Tensor? activation_scale=None, "
    "Tensor? bias=None, Tensor? quant_scale=None, Tensor? quant_offset=None, Tensor? group_index=None, "
    "bool activate_left=False, int quant_mode=0, int? dst_type=None, int? round_mode=None, "
    "int? activate_dim=None, int swiglu_mode=0, float clamp_limit=7., float glu_alpha=1.702, float glu_bias=1.) "
    "-> (Tensor, Tensor)",
    ".swiglu:dequant_swiglu_quant",
    doc=docs.SWIGLU_QUANT,
    bundled=True,
    limits=[
        *chip_types("x dst_type"),
        ranked("x", 2, on=A2),
        Limit(
            "with group_index, H must be a multiple of 64, and at most 10496",
            lambda call: (
                call.group_index is None or (call.x.shape[-1] % 128 == 0 and call.x.shape[-1] <= 2 * 10496)
            ),
            on=A2,
        ),
    ],
)
