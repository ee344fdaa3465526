"""Declares the family. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family
from opreg_npu.collectives import limits

family = Family("npu", "opreg_npu.collectives", vendor_module="torch_npu", limits=[NO_BFLOAT16])

_GROUP = """The group is named by what get_hccl_comm_name gives, or by its group_name. It has W ranks, which all
    call together."""
_SUMS = "The sum is made in float32, where an NPU rounds each rank's part first. comm_mode changes nothing."
_EXPERT_GROUP = "str group_ep, int ep_world_size, int ep_rank_id, int moe_expert_num"
_SHARED = (
    'Tensor? performance_info=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0, '
    "int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0"
)
_SPECIAL = 'str comm_alg="", int zero_expert_num=0, int copy_expert_num=0, int const_expert_num=0'
_REFUSED = (
    "elastic_info expert_shard_type shared_expert_rank_num zero_expert_num copy_expert_num const_expert_num"
)
_UNUSED = """tp_world_size must be 0 or 1, and group_tp and tp_rank_id then change nothing. Nor does comm_alg.
    An NPU adds waiting times to performance_info; the portable kernel leaves it alone."""


def _op(schema: str, kernel: str, doc: str, **fields: Any) -> None:
    # A sample would need a live process group.
    family.op(schema, kernel, doc=doc, bundled=True, samples=None, **fields)


_op(
    'npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op="sum", Tensor? bias=None, '
    "Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? x3=None, Tensor? dequant_scale=None, "
    "Tensor? pertoken_scale=None, Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None, "
    "int antiquant_group_size=0, int comm_turn=0, int[]? group_sizes=None, int? y_dtype=None, "
    "int? x1_dtype=None, int? x2_dtype=None, int? dequant_scale_dtype=None, int? pertoken_scale_dtype=None, "
    "int comm_quant_mode=0, str? comm_mode=None) -> Tensor",
    ".matmuls:all_reduce",
    f"""Sum x1 @ x2 + bias + x3 over the ranks of the group hcom.

    x1 is [M, K] or [B, S, K], x2 [K, N] and bias [N]. x3 is shaped like the result.
    {_GROUP}

    Traps: bias and x3 are added before the sum, so once for each rank.
    {_SUMS}
    """,
    refuses="reduce_op antiquant_scale antiquant_offset dequant_scale pertoken_scale comm_quant_scale_1 "
    "comm_quant_scale_2 antiquant_group_size comm_turn group_sizes y_dtype x1_dtype x2_dtype "
    "dequant_scale_dtype pertoken_scale_dtype comm_quant_mode",
    limits=limits.ALL_REDUCE,
)
_op(
    'npu_mm_reduce_scatter_base(Tensor input, Tensor x2, str hcom, int world_size, *, str reduce_op="sum", '
    "Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int comm_turn=0, "
    "ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor",
    ".matmuls:reduce_scatter",
    f"""Sum input @ x2 + bias over the ranks of the group hcom, and give each rank its M / W rows.

    input is [M, K], x2 [K, N] and bias [N].
    {_GROUP}

    Traps: bias is added before the sum, so once for each rank.
    {_SUMS}
    """,
    refuses="reduce_op x1_scale x2_scale comm_turn output_dtype",
    limits=limits.SCATTER_AND_GATHER,
)
_op(
    "npu_all_gather_base_mm(Tensor input, Tensor x2, str hcom, int world_size, *, Tensor? bias=None, "
    "Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0, bool gather_output=True, "
    "int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> (Tensor, Tensor)",
    ".matmuls:all_gather",
    f"""Gather input from the ranks of the group hcom, and multiply. Returns (gathered @ x2 + bias, gathered).

    input is [M, K], x2 [K, N] and bias [N]. gathered is [W * M, K], in the order of the ranks.
    {_GROUP}

    Traps: without gather_output the second result has shape [0]. comm_mode changes nothing.
    """,
    refuses="x1_scale x2_scale gather_index comm_turn output_dtype",
    limits=limits.SCATTER_AND_GATHER,
)
_op(
    f"npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, {_EXPERT_GROUP}, *, Tensor? scales=None, "
    f"Tensor? x_active_mask=None, Tensor? expert_scales=None, Tensor? elastic_info=None, {_SHARED}, "
    f"int quant_mode=0, int global_bs=0, int expert_token_nums_type=1, {_SPECIAL}, int? y_dtype=None, "
    "int? x_dtype=None, int? scales_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    ".experts:dispatch",
    f"""Send each token to the ranks that own its experts.

    Returns (expand_x, dynamic_scales, assist_info_for_combine, expert_token_nums, ep_recv_counts,
    tp_recv_counts, expand_scales).

    {_GROUP} Rank c owns the L = moe_expert_num / W experts from c * L on.

    x: [T, H]. expert_ids and the float32 expert_scales: [T, K].
    x_active_mask: bools [T] or [T, K]. False turns a route off, whatever its id.
    global_bs: W times the largest T. It may be 0 if all ranks have the same T.
    quant_mode: 2 gives int8 rows and their scales, after multiplying by scales [moe_expert_num, H] if given.
        4, with a y_dtype of float8_e4m3fn, gives MX rows and uint8 scales.
    expand_x: [global_bs * min(L, K), H]. Its rows are sorted by local expert, source rank and token.
    expert_token_nums: int64 [L], the rows of each expert; running totals with expert_token_nums_type=0.

    Traps: rows that nobody sent are unwritten on an NPU, and 0 here. The third and the last three results
    are only for npu_moe_distribute_combine_v2, and do not hold what an NPU's do.
    {_UNUSED}
    """,
    refuses=f"{_REFUSED} x_dtype scales_dtype",
    limits=limits.DISPATCH,
)
_op(
    "npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids, Tensor assist_info_for_combine, "
    f"Tensor ep_send_counts, Tensor expert_scales, {_EXPERT_GROUP}, *, Tensor? tp_send_counts=None, "
    "Tensor? x_active_mask=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None, "
    "Tensor? elastic_info=None, Tensor? ori_x=None, Tensor? const_expert_alpha_1=None, "
    f"Tensor? const_expert_alpha_2=None, Tensor? const_expert_v=None, {_SHARED}, int global_bs=0, "
    f"int comm_quant_mode=0, {_SPECIAL}) -> Tensor",
    ".experts:combine",
    f"""Send the experts' rows back, and sum each token's, weighted by the float32 expert_scales [T, K].

    expand_x has the rows in the order of npu_moe_distribute_dispatch_v2. assist_info_for_combine and
    ep_send_counts are that op's third and fifth results. Give both ops the same group, ids, mask and global_bs.

    Traps: a masked token's row is unwritten on an NPU, and 0 here. comm_quant_mode compresses rows in transit
    only on an NPU. tp_send_counts and expand_scales are not read.
    {_UNUSED}
    """,
    refuses=f"{_REFUSED} shared_expert_x ori_x const_expert_alpha_1 const_expert_alpha_2 const_expert_v",
    limits=limits.COMBINE,
)
