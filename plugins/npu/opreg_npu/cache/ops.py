"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2, ASCEND_950, INFERENCE
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.authoring.limits import FLOAT, HALF, each, ranked, typed
from opreg_npu.declaring import NOT_ON_310P, declare_with_functional

family = Family("npu", "opreg_npu.cache", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_COMPRESSION = "Tensor? compress_lens=None, Tensor? compress_seq_offsets=None, Tensor? seq_lens=None"
_COMPRESSION_NAMES = "compress_lens compress_seq_offsets seq_lens"
_FP8 = ("float8_e4m3fn", "float8_e5m2")

family.op(
    "npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index, Tensor k_cache, "
    "Tensor ckv_cache, *, Tensor? k_rope_scale=None, Tensor? c_kv_scale=None, Tensor? k_rope_offset=None, "
    'Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-05, str cache_mode="Norm", '
    "bool is_output_kv=False) -> (Tensor, Tensor, Tensor, Tensor)",
    ".latent:kv_rmsnorm_rope_cache",
    doc="""Normalise and rotate MLA's compressed keys, and cache them. Returns (k_cache, ckv_cache, k, c).

    kv is [B, 1, S, C + R], gamma [C], and cos and sin [B, 1, S, R].

        c = rms_norm(kv[..., :C], gamma)        k = npu_interleave_rope(kv[..., C:], cos, sin)

    With v [B, 1, S, 128], k is the norm of all of kv with its first R channels rotated, and c = v.
    cache_mode "Norm": the caches are [B, 1, L, width], and index [B, S] holds rows.
    "PA", "PA_BNSD", "PA_NZ": the caches are [blocks, block_size, 1, width], and index [B * S] holds slots.
    "PA_BLK_BNSD", "PA_BLK_NZ": index [B * ceil(S / block_size)] holds a slot of each block to fill.
    An int8 cache gets its values times k_rope_scale [R] or c_kv_scale [C].

    Traps: the schema does not show the writes, and the rope cache comes first. A negative index is padding. The
    NZ modes keep the shape and reorder each block. A v of another width is ignored, as on an NPU. An NPU fills k
    and c only with is_output_kv in a "PA" mode; the portable kernel always does.
    """,
    refuses="k_rope_offset c_kv_offset",
    bundled=True,
    writes=("k_cache", "ckv_cache"),
    returns=("k_cache", "ckv_cache", None, None),
    limits=[
        NOT_ON_310P,
        typed("kv gamma cos sin", *HALF, on=A2),
        typed("index", "int64"),
        Limit(
            "C must be 512 and R 64 (with v, kv must be 192 wide)",
            lambda call: (call.kv.shape[-1], call.gamma.shape[-1]) in ((576, 512), (192, 192)),
            on=A2,
        ),
        Limit(
            "k_rope_scale and c_kv_scale must be given together",
            lambda call: (call.k_rope_scale is None) == (call.c_kv_scale is None),
            on=A2,
        ),
    ],
)
declare_with_functional(
    family,
    "npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    f'Tensor slot_mapping, *, {_COMPRESSION}, str? cache_mode="PA_NZ") -> ()',
    ".pages:scatter_kv",
    doc="""Copy key [T, H, Dk] and value [T, H, Dv] to the slots slot_mapping [T] of paged caches.

    cache_mode "Norm" or None: the caches are [blocks, block_size, H, D].
    "PA_NZ": they are [blocks, H * D / C0, block_size, C0] or [blocks, H, D / C0, block_size, C0].

    Traps: the default is "PA_NZ". A negative slot is padding.
    """,
    refuses=_COMPRESSION_NAMES,
    limits=[
        each("key", "have a dtype of at most 4 bytes", lambda key: key.element_size() <= 4),
        Limit("key and value must have one dtype", lambda call: call.key.dtype == call.value.dtype),
    ],
)
family.op(
    f"npu_scatter_pa_cache.value(Tensor key, Tensor slot_mapping, *, {_COMPRESSION}, Tensor(a!) key_cache) "
    "-> Tensor(a!)",
    ".pages:scatter_key",
    doc="""Copy key [T, H, D] to the slots slot_mapping [T] of key_cache [blocks, block_size, H, D], and return that.

    A negative slot is padding.
    """,
    refuses=_COMPRESSION_NAMES,
    bundled=True,
    limits=[Limit("the op needs an Ascend 950", unless_on=ASCEND_950, inferred=True)],
)
declare_with_functional(
    family,
    "npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables, Tensor seq_lens, "
    "Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None, bool is_seq_lens_cumsum=False) -> ()",
    ".pages:gather_kv",
    doc="""Fill key [N, H, Dk] and value [N, H, Dv], sequence after sequence, from caches [blocks, block_size, H, D].

    block_tables is [B, columns]. seq_lens holds B lengths, or B + 1 offsets with is_seq_lens_cumsum.
    seq_offset [B] says where in its blocks each sequence starts.

    Traps: seq_offset is rounded down to a block. A column past the table, or a block outside the cache, gives
    zeros. It stops after N rows, and leaves spare rows alone. The portable kernel refuses FRACTAL_NZ caches.
    """,
)

_SCATTERS = (
    (
        "npu_scatter_nd_update",
        "",
        """Write updates at indices [..., a], which address the first a dimensions of input.

        updates has the shape indices.shape[:-1] + input.shape[a:]. {}

        Traps: a row of indices with a coordinate out of range, such as -1, is skipped. It never wraps.
        """,
        [
            typed("input", *FLOAT, "bool", "int8", "int64", on=A2),
            typed("input", *FLOAT, "bool", "int8", "int64", *_FP8, on=ASCEND_950),
            typed("input", "float32", "float16", "bool", on=INFERENCE),
        ],
    ),
    (
        "scatter_update",
        ", int axis",
        """Copy each updates[i] into a batch of input, at consecutive positions of axis from a start.

        indices [U] holds the start for batch i, and indices [U, 2] holds (batch, start). updates has the shape
        of input, except in dimension 0 and in axis. {}

        Traps: this is not torch's scatter. An NPU does not check the range of indices; the portable kernel does.
        """,
        [NOT_ON_310P, ranked("input", *range(2, 9)), typed("input", *FLOAT, "int8", "int32", on=A2)],
    ),
)
for _name, _more, _doc, _limits in _SCATTERS:
    for _suffix, _input, _result in (
        ("_", "Tensor(a!)", "It returns input."),
        ("", "Tensor", "It writes a clone."),
    ):
        family.op(
            f"{_name}{_suffix}({_input} input, Tensor indices, Tensor updates{_more}) -> {_input}",
            f".scatters:{_name}{_suffix}",
            doc=_doc.format(_result),
            samples=_name,
            limits=_limits,
        )
