"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2, ASCEND_950, INFERENCE
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.authoring.limits import FLOAT, HALF, each, ranked, typed
from opreg_npu.declaring import NOT_ON_310P
from opreg_npu.sharding.rules import sharded_as

family = Family("npu", "opreg_npu.rotary", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_SECTIONS = ([16, 24, 24], [24, 20, 20], [8, 12, 12], [16, 16, 16, 16])
_ROTARY_MUL_LIMITS = [
    ranked("input", 3, 4),
    each("input", "have a last size below 896", lambda x: x.shape[-1] < 896, on=A2),
    Limit(
        "input must be 4-D, and rotary_mode 'half'",
        lambda call: call.input.dim() == 4 and call.rotary_mode == "half",
        on=INFERENCE,
    ),
]

family.op(
    'npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, str rotary_mode="half", Tensor? rotate=None) -> Tensor',
    doc="""Rotary embedding over the last dimension, of width D.

    r1 (cosines) and r2 (sines) broadcast to input. turn maps each pair (u, v) to (-v, u). The pairs are
    (i, i + D/2) in rotary_mode "half", and (2i, 2i + 1) in "interleave". rotate [D, D] replaces turn(input) by
    input @ rotate.

        y = input * r1 + turn(input) * r2

    Traps: r1 and r2 are first rounded to the dtype of input. An NPU's backward ignores rotate and is then wrong;
    the portable one is right. The portable kernel refuses the 950's modes "quarter" and "interleave-half".
    """,
    traceable=True,
    backward="rotary_mul_gradients",
    limits=_ROTARY_MUL_LIMITS,
    rules=sharded_as("rotary"),
)
family.op(
    'npu_rotary_mul_backward(Tensor grad, Tensor input, Tensor r1, Tensor r2, str rotary_mode="half") '
    "-> (Tensor, Tensor, Tensor)",
    doc="""The gradients of npu_rotary_mul. Returns (dx, dr1, dr2), all in the dtype of input.

    Traps: an NPU fills dr1 and dr2 only if r1 or r2 requires grad; the portable kernel always does.
    """,
    traceable=True,
    backward=False,
    limits=_ROTARY_MUL_LIMITS,
    rules=sharded_as("rotary"),
)
family.op(
    'npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, str layout="BSND", '
    'str rotary_mode="half") -> (Tensor, Tensor)',
    doc="""Rotate query and key in place, as npu_rotary_mul would, and return them. It has no gradient.

    layout names the dimensions: "BSND", "SBND", "BNSD" or "TND"; any other text means "BSND". cos and sin have
    one head, and the full width D. rotary_mode is "half", "interleave", or "quarter" ("half" within each half).

    Traps: the schema does not show the writes.
    """,
    writes=("query", "key"),
    returns=("query", "key"),
    limits=[
        typed("query key cos sin", *FLOAT),
        Limit(
            "layout must be 'BSND' or 'TND'",
            lambda call: call.layout not in ("SBND", "BNSD"),
            unless_on=ASCEND_950,
        ),
        each(
            "query", "have a head size of 64 or 128", lambda x: x.shape[-1] in (64, 128), unless_on=ASCEND_950
        ),
        each("query", "have a head size of at most 1024", lambda x: x.shape[-1] <= 1024, on=ASCEND_950),
        Limit(
            "cos must have the batch size and the length of query",
            lambda call: call.cos.shape[:-2] == call.query.shape[:-2],
            unless_on=ASCEND_950,
        ),
        # The same is documented for the 310P, but vllm-ascend interleaves there.
        Limit("rotary_mode must be 'half'", lambda call: call.rotary_mode == "half", on=A2),
    ],
)
family.op(
    "npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor",
    doc="""DeepSeek's rotary embedding of x [B, N, S, D], with cos and sin [B, 1, S or 1, D]. It has no gradient.

    It puts the even channels before the odd ones, then rotates as npu_rotary_mul's "half" does.

    Traps: the result stays in the new order.
    """,
    traceable=True,
    backward=False,
    limits=[
        NOT_ON_310P,
        typed("x cos sin", *HALF, on=A2),
        each("x", "have a last size of 64", lambda x: x.shape[-1] == 64, on=A2),
    ],
    rules=sharded_as("rotary"),
)
family.op(
    "npu_mrope(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache, int head_size, *, "
    'int[]? mrope_section=None, str? rotary_mode="half", str? cache_mode="default") -> (Tensor, Tensor)',
    doc="""Rotary embedding by position, plain or multimodal. Returns a new (query, key).

    query, key: [T, heads * head_size]. The first R channels of each head are rotated.
    cos_sin_cache: [P, R], with R/2 cosines and then R/2 sines in each row.
    positions: [T] without sections (or with all of them 0), else [m, T] for m sections that sum to R/2.
    rotary_mode: "half" or "interleave", as in npu_rotary_mul.
    cache_mode: which row of positions pair i follows. "default": that of the section which holds i.
        "interleave" (three sections): row i % 3 while i < 3 * mrope_section[1], then row 0.

    Traps: the spelling "interleaved" is refused.
    """,
    limits=[
        NOT_ON_310P,
        typed("query key cos_sin_cache", *FLOAT),
        Limit(
            "head_size and the width of cos_sin_cache must be multiples of 32 (of 16 for float32)",
            lambda call: all(
                size * call.query.element_size() % 64 == 0
                for size in (call.head_size, call.cos_sin_cache.shape[-1])
            ),
            on=A2,
        ),
        Limit(
            f"mrope_section must be one of {', '.join(map(str, _SECTIONS))}",
            lambda call: not any(call.mrope_section or ()) or list(call.mrope_section) in _SECTIONS,
            on=A2,
        ),
    ],
)
