"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2
from opreg_core import Family, Limit
from opreg_core.authoring.limits import each, typed
from opreg_npu.declaring import NOT_ON_310P, declare_with_functional

family = Family(
    "npu",
    "opreg_npu.delta_rule",
    vendor_module="torch_npu",
    limits=[
        NOT_ON_310P,
        typed("query key value beta", "bfloat16"),
        typed("g", "float32"),
        typed("actual_seq_lengths", "int32"),
    ],
)

_RULE = """query, key: [T, Nk, Dk]. value: [T, Nv, Dv]. beta, g: [T, Nv]. actual_seq_lengths [B] holds lengths.
    Value head h uses key head h // (Nv / Nk), and has a state S [Dv, Dk]. For each token in turn:

        S = S * exp(g)        S = S + beta * outer(v - S @ k, k)        out = S @ (scale * q)

    Traps: g is a logarithm, and is not accumulated. The state has the value dimension first. Nothing is
    normalised. scale must be given. out [T, Nv, Dv] is always bfloat16, and 0 past the last sequence."""


def _at_most(heads: int, width: int) -> Limit:
    return each(
        "key value",
        f"have at most {heads} heads, of a size of at most {width}",
        lambda tensor: tensor.shape[1] <= heads and tensor.shape[2] <= width,
    )


declare_with_functional(
    family,
    "npu_recurrent_gated_delta_rule(Tensor query, Tensor key, Tensor value, Tensor(a!) state, *, "
    "Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None, Tensor? ssm_state_indices=None, "
    "Tensor? num_accepted_tokens=None, Tensor? g=None, Tensor? gk=None) -> Tensor",
    ".recurrent:recurrent",
    doc=f"""The gated delta rule for decoding. It returns out, and writes state [slots, Nv, Dv, Dk].

    After each token t, S goes to slot ssm_state_indices[t], unless that is negative. A sequence starts from the
    slot of its token number num_accepted_tokens[b] - 1, by default its first; from zeros if that is negative.
    gk [T, Nv, Dk] adds to g for each column of S.

    {_RULE}
    """,
    limits=[
        typed("state", "bfloat16", on=A2),
        _at_most(256, 512),
        Limit(
            "each sequence must have at most 8 tokens",
            lambda call: (
                call.actual_seq_lengths is None or call.query.shape[0] <= 8 * call.actual_seq_lengths.numel()
            ),
            on=A2,
        ),
    ],
)
family.op(
    "npu_chunk_gated_delta_rule(Tensor query, Tensor key, Tensor value, *, Tensor? beta=None, "
    "Tensor? initial_state=None, Tensor? actual_seq_lengths=None, float? scale=None, Tensor? g=None) "
    "-> (Tensor, Tensor)",
    ".chunked:chunked",
    doc=f"""The gated delta rule for prefill, from initial_state [B, Nv, Dv, Dk]. Returns (out, final_state).

    {_RULE}
    """,
    bundled=True,
    limits=[typed("initial_state", "bfloat16", on=A2), _at_most(64, 128)],
)
