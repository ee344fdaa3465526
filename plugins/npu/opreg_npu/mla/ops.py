"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2
from opreg_core import Family, Limit
from opreg_core.authoring.limits import each, typed
from opreg_npu.declaring import NOT_ON_310P, declare_with_functional

family = Family(
    "npu",
    "opreg_npu.mla",
    vendor_module="torch_npu",
    limits=[
        NOT_ON_310P,
        typed("weight_uk rmsnorm_gamma_cq rmsnorm_gamma_ckv rope_sin rope_cos", "bfloat16"),
        typed("cache_index", "int64"),
        each("weight_uk", "have a last size (C) of 512", lambda weight: weight.shape[-1] == 512),
        each("rope_sin", "have a last size (R) of 64", lambda sin: sin.shape[-1] == 64),
        each(
            "weight_uk",
            "have a number of heads that is a power of two up to 128",
            lambda weight: weight.shape[0] in (1, 2, 4, 8, 16, 32, 64, 128),
        ),
    ],
)

_INPUTS = (
    "Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr, Tensor weight_uk, Tensor weight_dkv_kr, "
    "Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv, Tensor rope_sin, Tensor rope_cos"
)
_SCALES = (
    "Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None, Tensor? dequant_scale_w_uq_qr=None, "
    "Tensor? dequant_scale_w_dkv_kr=None, Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, "
    "Tensor? smooth_scales_cq=None"
)
_OPTIONS = 'float rmsnorm_epsilon_cq=1e-05, float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND"'
_RESULTS = "(Tensor, Tensor, Tensor, Tensor, Tensor)"

family.op(
    f"npu_mla_prolog_v2({_INPUTS}, Tensor cache_index, Tensor kv_cache, Tensor kr_cache, *, {_SCALES}, {_OPTIONS}) "
    f"-> {_RESULTS}",
    "prolog_v2",
    doc="""npu_mla_prolog_v3 without its factors and its per-tile mode. The dtypes pick the mode.

    Returns (query, query_rope, kv_cache, kr_cache, dequant_scale_q_nope).

    Traps: the schema does not show that the caches are written. In the per-tensor mode quant_scale_ckv is
    [1, C], and only its first element counts. In the others the last result is [1]: unwritten on an NPU, 0 here.
    """,
    bundled=True,
    writes=("kv_cache", "kr_cache"),
    returns=(None, None, "kv_cache", "kr_cache", None),
    limits=[
        Limit("the op needs an A2 or A3 chip", unless_on=A2),
        each("weight_dq", "be [7168, 1536]", lambda weight: weight.shape == (7168, 1536)),
        each("weight_uk", "have a head size (D) of 128", lambda weight: weight.shape[1] == 128),
        each("kv_cache", "have a block size of 16 or 128", lambda cache: cache.shape[1] in (16, 128)),
        each("token_x", "have a length (S) of at most 16", lambda x: x.dim() != 3 or x.shape[1] <= 16),
    ],
)
declare_with_functional(
    family,
    f"npu_mla_prolog_v3({_INPUTS}, Tensor(a!) kv_cache, Tensor(b!) kr_cache, *, Tensor? cache_index=None, "
    f"{_SCALES}, Tensor? actual_seq_len=None, Tensor? k_nope_clip_alpha=None, {_OPTIONS}, "
    "bool query_norm_flag=False, int weight_quant_mode=0, int kv_cache_quant_mode=0, int query_quant_mode=0, "
    "int ckvkr_repo_mode=0, int quant_scale_repo_mode=0, int tile_size=128, float qc_qr_scale=1., "
    "float kc_scale=1., int? token_x_dtype=None, int? weight_dq_dtype=None, int? weight_uq_qr_dtype=None, "
    f"int? weight_dkv_kr_dtype=None, int? kv_cache_dtype=None) -> {_RESULTS}",
    "prolog_v3",
    doc="""Everything before MLA's attention: project the queries, and project and cache the keys.

    Returns (query, query_rope, dequant_scale_q_nope, query_norm, dequant_scale_q_norm). An unused one is [0].

    token_x: [T, He] or [B, S, He]. The tables [..., R], cache_index and the results follow its leading sizes.
    weight_dq [He, Cq], weight_uq_qr [Cq, N * (D + R)], weight_uk [N, D, C], weight_dkv_kr [He, C + R].
    kv_cache, kr_cache: [blocks, block_size, 1, C or R]; cache_mode "PA_NZ" reorders each block.

        cq = rms_norm(token_x @ weight_dq) * qc_qr_scale        (query_norm, with query_norm_flag)
        qn, qr = cq @ weight_uq_qr        query = qn @ weight_uk        query_rope = interleave_rope(qr)
        c, kr = token_x @ weight_dkv_kr
        kv_cache gets rms_norm(c) * kc_scale, and kr_cache gets interleave_rope(kr)

    weight_quant_mode 1: weight_uq_qr is int8, and cq * smooth_scales_cq is quantised for each token.
        2: so are token_x, weight_dq and weight_dkv_kr. Each int8 input has its dequant_scale_*.
    kv_cache_quant_mode 2 (weight mode 1): both caches are int8, and get their values times quant_scale_ck*.
        1 (weight mode 2, query_quant_mode 1): kv_cache is int8, with one scale z = quant_scale_ckv. query is int8
        with dequant_scale_q_nope [T, N, 1], and query_rope is multiplied by z / dequant_scale_q_nope.
        3 (weight mode 1 or 2, both *_repo_mode 1): a row of kv_cache holds int8 tiles of tile_size, clipped at
        k_nope_clip_alpha times their peak, then the rope part as bfloat16, then each tile's float32 scale.
        kr_cache is untouched. tile_size matters only here.

    Traps: sin comes before cos. A negative slot is not cached, but its token gets a query. The portable kernel
    refuses the 950's weight modes 3 to 5, and cache modes other than "PA_BSND" and "PA_NZ".
    """,
    refuses="actual_seq_len token_x_dtype weight_dq_dtype weight_uq_qr_dtype weight_dkv_kr_dtype kv_cache_dtype",
    limits=[
        each(
            "token_x",
            "have a last size (He) that is a multiple of 1024 up to 8192, or 7680",
            lambda x: x.shape[-1] in (*range(1024, 8193, 1024), 7680),
        ),
        each(
            "weight_dq",
            "have a last size (Cq) of 1536 or 2048",
            lambda weight: weight.shape[-1] in (1536, 2048),
        ),
        each("weight_uk", "have a head size (D) of 128 or 192", lambda weight: weight.shape[1] in (128, 192)),
        Limit(
            "a paged kv_cache must have a block size that is a multiple of 16 up to 1024",
            lambda call: (
                not call.cache_mode.startswith("PA") or call.kv_cache.shape[1] in range(16, 1025, 16)
            ),
        ),
        Limit("tile_size must be 128", lambda call: call.kv_cache_quant_mode != 3 or call.tile_size == 128),
    ],
)
