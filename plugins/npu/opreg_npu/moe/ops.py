"""Declares the family. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.chips import A2, INFERENCE
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.authoring.limits import FLOAT, HALF, typed
from opreg_core.dtypes import dtype_name

family = Family("npu", "opreg_npu.moe", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_TERMS = """T tokens of width H each pick K of E experts. A route is one pick; by token it is number t * K + j, and by
    slot j * T + t. Rows are the routes sorted stably by expert, and place gives each route's row."""
_SOFTMAX_LIMITS = [
    Limit("k must be at most 1024", lambda call: call.k <= 1024, on=A2),
]

family.op(
    "npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) -> (Tensor, Tensor, Tensor)",
    ".gating:softmax_top_k",
    doc="""Pick each token's k likeliest experts under a softmax. Returns (weights, ids, row_idx).

    x: floats [T, E] or [B, S, E]. The lower id wins a tie.
    finished: bools, one for each token. Such a token's ids are all E, and its weights stay.

    Traps: the weights are not renormalised. row_idx[t, j] is j * T + t. There is no gradient.
    """,
    traceable=True,
    backward=False,
    limits=_SOFTMAX_LIMITS,
)
family.op(
    "npu_moe_gating_top_k_softmax_v2(Tensor x, *, int k=1, Tensor? finished=None, int? renorm=0, "
    "bool? output_softmax=False) -> (Tensor, Tensor, Tensor)",
    ".gating:softmax_top_k_v2",
    doc="""npu_moe_gating_top_k_softmax with a choice of order. Returns (weights, ids, softmax).

    renorm: 1 takes the k largest of x first, and then the softmax of those alone.

    Traps: the third result is the float32 softmax only with output_softmax and without renorm; else it is empty.
    """,
    traceable=True,
    backward=False,
    limits=_SOFTMAX_LIMITS,
)
family.op(
    "npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None, Tensor? tid2eid=None, "
    "int k_group=1, int group_count=1, int group_select_mode=0, int renorm=0, int norm_type=0, "
    "bool out_flag=False, float routed_scaling_factor=1., float eps=1e-20) -> (Tensor, Tensor, Tensor)",
    ".gating:top_k",
    doc="""Pick each token's k experts from its best groups. Returns (weights, ids, norm).

    x: floats [T, E]. norm is its float32 softmax (norm_type 0) or sigmoid (1).
    bias: [E], added to norm for the choice alone.
    group_count, k_group: only the k_group best groups of consecutive experts compete. A group scores its
        maximum, or with group_select_mode=1 the sum of its two largest.
    input_ids, tid2eid: [T] and [vocabulary, k]. They replace the choice: ids = tid2eid[input_ids].

    weights = norm[ids] * routed_scaling_factor. For the sigmoid, or with renorm=1, norm[ids] is first divided by
    its sum plus eps.

    Traps: an NPU fills norm only with out_flag; the portable kernel always does. Only x has a gradient.
    """,
    bundled=True,
    backward=".gating:top_k_gradients",
    saves=(1, 2),
    non_differentiable=(2,),
    limits=[
        Limit(
            "group_count times the size of a group, rounded up to 32, must be at most 2048",
            lambda call: call.group_count * -(-call.x.shape[1] // call.group_count // 32) * 32 <= 2048,
            on=A2,
        ),
    ],
)
family.op(
    "npu_moe_gating_top_k_backward(Tensor x_norm, Tensor grad_y, Tensor expertIdx, *, int renorm=0, "
    "int norm_type=0, float routed_scaling_factor=1., float eps=1e-20) -> Tensor",
    ".gating:top_k_backward",
    doc="The gradient [T, E] of npu_moe_gating_top_k, from its results norm and ids, in the dtype of grad_y.",
    traceable=True,
    backward=False,
    limits=[Limit("norm_type must be 1, the sigmoid", lambda call: call.norm_type == 1, on=A2)],
)
family.op(
    "npu_moe_init_routing(Tensor x, Tensor row_idx, Tensor expert_idx, int active_num) -> (Tensor, Tensor, Tensor)",
    "init_routing",
    doc=f"""Copy each token to its experts' rows. Returns (rows, place by slot, the sorted ids).

    {_TERMS}

    x: floats [T, H]. row_idx, expert_idx: [T, K], as npu_moe_gating_top_k_softmax returns them.

    Traps: active_num counts tokens. Only the first active_num * K rows are returned, so 0 gives none.
    """,
    traceable=True,
    backward=False,
    limits=[typed("row_idx expert_idx", "int32")],
)
family.op(
    "npu_moe_compute_expert_tokens(Tensor sorted_expert_for_source_row, int num_expert) -> Tensor",
    "compute_expert_tokens",
    doc="The running total of rows for each expert, from sorted ids. Ids of num_expert or more count nowhere.",
    traceable=True,
    backward=False,
    limits=[
        typed("sorted_expert_for_source_row", "int32", on=A2),
        Limit("num_expert must be at most 2048", lambda call: call.num_expert <= 2048, on=A2),
    ],
)
family.op(
    "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None, "
    "int active_num=-1, int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0, "
    "int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, int quant_mode=-1, "
    "int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None) -> (Tensor, Tensor, Tensor, Tensor)",
    ".routing:init_routing_v2",
    doc=f"""Copy each token to its experts' rows, quantised if asked. Returns (rows, indices, counts, row scales).

    {_TERMS}

    x: [T, H]. expert_idx: [T, K]. x_dtype only labels the bytes of x.
    active_expert_range: [start, end], by default all expert_num. Other routes are dropped, and zero rows follow
        the kept ones.
    active_num: if positive, the most rows to return.
    row_idx_type: 0 makes indices the place by token, with -1 for a dropped route; 1 gives each row's route.
    expert_tokens_num_type: counts is a running total (0), a count for each expert (1), or pairs of id and count
        for the experts that have rows (2).
    drop_pad_mode: 1 gives each expert exactly expert_capacity rows, [E, C, H]; active_num then has no effect.
        The counts are those before dropping.
    quant_mode: -1 moves rows, and scale with them. 0 is int8 by one scale and offset. 1 and 13 are int8 and
        packed int4 by each row's peak, after smoothing by scale [1, H] or [experts, H]. 2, 3, 16 and 17 are
        MXFP8, and 9 is MXFP4; these do not use scale.

    Traps: an NPU fills counts only with expert_tokens_num_flag; the portable kernel always does. A 310P always
    gives an int32 running total, which the portable kernel does not imitate.
    """,
    bundled=True,
    limits=[
        typed("expert_idx", "int32"),
        Limit(
            "expert_num must be at most 10240, or 5120 for pairs",
            lambda call: call.expert_num <= (5120 if call.expert_tokens_num_type == 2 else 10240),
            on=A2,
        ),
        Limit(
            "expert_capacity must be at most the number of tokens",
            lambda call: not call.drop_pad_mode or call.expert_capacity <= call.x.shape[0],
            on=A2,
        ),
        typed("x", *FLOAT, "int8", on=A2, inferred=True),
        Limit("quant_mode must be -1, 0 or 1", lambda call: call.quant_mode <= 1, on=A2, inferred=True),
        Limit(
            "there must be no quantising and no capacity",
            lambda call: call.quant_mode == -1 and not call.drop_pad_mode,
            on=INFERENCE,
        ),
    ],
)
family.op(
    "npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2, Tensor? bias, "
    "Tensor? scales, Tensor expanded_src_to_dst_row, Tensor? export_for_source_row, int? drop_pad_mode=0, "
    "int? k=1) -> Tensor",
    "finalize_routing",
    doc=f"""Sum each token's rows, weighted, with a bias for each expert and two residuals.

    {_TERMS}

        out[t] = skip1[t] + skip2[t] + sum over j of scales[t, j] * (rows[place(t, j)] + bias[ids[t, j]])

    expanded_permuted_rows: [R, H], or [E, C, H] when drop_pad_mode is 1 or 3.
    expanded_src_to_dst_row: place, by slot when drop_pad_mode is 0 or 1, and by token when it is 2 or 3.
    export_for_source_row: the ids [T, K], used only with bias. k is K, used only without scales.

    Traps: a route whose place is -1 or past the rows adds nothing, not even its bias.
    """,
    traceable=True,
    backward=False,
    limits=[
        typed("expanded_permuted_rows skip1 skip2 bias", *FLOAT),
        Limit(
            "scales must have the dtype of the rows, or be float32 with bfloat16 rows",
            lambda call: (
                call.scales is None
                or call.scales.dtype == call.expanded_permuted_rows.dtype
                or (dtype_name(call.scales), dtype_name(call.expanded_permuted_rows))
                == ("float32", "bfloat16")
            ),
            on=A2,
        ),
        Limit("skip2 needs skip1", lambda call: call.skip2 is None or call.skip1 is not None, on=A2),
        typed("expanded_src_to_dst_row export_for_source_row", "int32"),
    ],
)
family.op(
    "npu_moe_re_routing(Tensor tokens, Tensor expert_token_num_per_rank, *, Tensor? per_token_scales=None, "
    "int expert_token_num_type=1, int idx_type=0, int? tokens_dtype=None) -> (Tensor, Tensor, Tensor, Tensor)",
    "re_routing",
    doc="""Regroup rows from rank-then-expert to expert-then-rank. Returns (rows, scales, old positions, counts).

    tokens: [A, H]. tokens_dtype only labels their bytes.
    expert_token_num_per_rank: the size of each group, [ranks, local experts].
    """,
    refuses="expert_token_num_type idx_type",
    traceable=True,
    backward=False,
    limits=[
        typed("tokens", *HALF, "int8", on=A2),
        Limit("tokens must be under 16384 wide", lambda call: call.tokens.shape[1] < 16384, on=A2),
    ],
)

_UNPADDED: dict[str, Any] = {"refuses": "padded_mode", "traceable": True}
family.op(
    "npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, bool padded_mode=False) "
    "-> (Tensor, Tensor)",
    ".permutation:permute",
    doc=f"""Copy each token to its experts' rows, differentiably. Returns (rows, place by token).

    {_TERMS}

    tokens: [T, H]. indices: the experts' ids, [T, K] or [T].
    num_out_tokens: keeps that many rows, or if negative drops that many. 0 keeps all.

    Traps: the second result is the inverse of what Megatron's permute returns as sorted_indices.
    """,
    backward=".permutation:permute_gradients",
    saves=(1,),
    limits=[
        typed("tokens", *FLOAT, on=A2),
        Limit(
            "K must be at most 512",
            lambda call: call.indices.dim() == 1 or call.indices.shape[1] <= 512,
            on=A2,
        ),
        Limit(
            "there must be fewer than 2**24 - 1 routes", lambda call: call.indices.numel() < 2**24 - 1, on=A2
        ),
    ],
    **_UNPADDED,
)
_UNPERMUTE = "Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None"
_FORMS: tuple[tuple[str, str, str, str, dict[str, Any]], ...] = (
    ("npu_moe_token_unpermute", "Tensor", "unpermute", "", {}),
    (
        "_npu_moe_token_unpermute",
        "(Tensor unpermuted_tokens, Tensor permuted_tokens_for_backward)",
        "unpermute_with_rows",
        " The second result is permuted_tokens itself.",
        {"returns": (None, "permuted_tokens"), "non_differentiable": (1,)},
    ),
)
for _name, _results, _kernel, _note, _fields in _FORMS:
    family.op(
        f"{_name}(Tensor permuted_tokens, {_UNPERMUTE}) -> {_results}",
        f".permutation:{_kernel}",
        doc=f"""Undo npu_moe_token_permute, and sum each token's rows weighted by probs [T, K].{_note}

        Traps: without probs nothing is summed. A route is skipped, not multiplied, if its prob is 0 or its index is
        outside the rows. As with the vendor, restore_shape has no effect.
        """,
        backward=".permutation:unpermute_gradients",
        limits=[
            typed("sorted_indices", "int32"),
            Limit(
                "K must be at most 512", lambda call: call.probs is None or call.probs.shape[1] <= 512, on=A2
            ),
        ],
        **_UNPADDED | _fields,
    )
for _schema, _kernel, _doc in (
    (
        "permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices, Tensor sorted_indices, "
        "bool padded_mode=False) -> Tensor",
        "permute_grad",
        "The gradient of npu_moe_token_permute. Of tokens and indices it uses only the sizes and dtype.",
    ),
    (
        "permute_grad_v2(Tensor grad_permuted_tokens, Tensor sorted_indices, SymInt tokens_size_0, "
        "ScalarType tokens_dtype, SymInt num_topK, bool padded_mode=False) -> Tensor",
        "permute_grad_v2",
        "The gradient of npu_moe_token_permute: for each token, the sum of its rows' gradients.",
    ),
    (
        f"unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens, {_UNPERMUTE}) -> (Tensor, Tensor)",
        "unpermute_grad",
        "The gradients of npu_moe_token_unpermute, for the rows and for probs. Without probs the second is a 0.",
    ),
    (
        "unpermute_grad_v2(Tensor grad_unpermuted_tokens, Tensor sorted_indices, SymInt permuted_tokens_size_0, "
        "ScalarType permuted_tokens_dtype, Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None, "
        "Tensor? permuted_tokens=None) -> (Tensor, Tensor)",
        "unpermute_grad_v2",
        "npu_moe_token_unpermute_grad, which needs permuted_tokens only with probs.",
    ),
):
    family.op(
        f"npu_moe_token_{_schema}",
        f".permutation:{_kernel}",
        doc=_doc,
        backward=False,
        limits=[typed("sorted_indices", "int32")],
        **_UNPADDED,
    )
