"""The first routing pair, the way back, and regrouping after an exchange between ranks."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_choice,
    expect_dtype,
    expect_rank,
    expect_shape,
    required,
)
from opreg_npu.moe.rows import (
    by_expert,
    expect_indices,
    expect_label,
    expect_rows,
    inverse,
    take,
    weighted_sum,
    within,
)


def init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    expect_rows("x", x)
    expect("expert_idx", expert_idx, (x.shape[0], "K"), *INDICES)
    expect("row_idx", row_idx, expert_idx.shape, *INDICES)
    if active_num < 0:
        raise ArgumentError("active_num", "not be negative", active_num)
    order = by_expert(expert_idx)
    sources = row_idx.flatten()[order]
    rows = take(x, sources[: active_num * expert_idx.shape[1]] % torch.sym_max(x.shape[0], 1))
    return rows, inverse(sources), expert_idx.flatten()[order].int()


def compute_expert_tokens(ids: Tensor, num_expert: int) -> Tensor:
    expect_indices("sorted_expert_for_source_row", ids, 1)
    if num_expert < 1:
        raise ArgumentError("num_expert", "be positive", num_expert)
    counts = ids.new_zeros(num_expert + 1).index_add_(0, ids.clamp(0, num_expert), ids.new_ones(ids.shape))
    return counts[:num_expert].cumsum(0, dtype=ids.dtype)


def finalize_routing(
    rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    place: Tensor,
    ids: Tensor | None,
    drop_pad_mode: int | None,
    k: int | None,
) -> Tensor:
    expect_choice("drop_pad_mode", drop_pad_mode, (0, 1, 2, 3, None))
    expect_rank("expanded_permuted_rows", rows, *((2, 3) if drop_pad_mode in (1, 3) else (2,)))
    expect_dtype("expanded_permuted_rows", rows, *FLOATS)
    expect_indices("expanded_src_to_dst_row", place, 1)
    if scales is not None:
        expect_rows("scales", scales)
        tokens, picks = scales.shape
    elif (picks := 1 if k is None else k) < 1:
        raise ArgumentError("k", "be positive", k)
    else:
        tokens = place.shape[0] // picks
    expect_shape("expanded_src_to_dst_row", place, (tokens * picks,))
    rows, width = rows.flatten(0, -2), rows.shape[-1]
    routes = place.reshape(tokens, picks) if drop_pad_mode in (2, 3) else place.reshape(picks, tokens).t()
    wanted = within(routes, rows.shape[0])
    picked = take(rows, routes, wanted)
    if bias is not None:
        ids = required("export_for_source_row", ids, "with bias")
        expect("bias", bias, ("E", width), *FLOATS)
        expect("export_for_source_row", ids, (tokens, picks), *INDICES)
        # A finished token's id is E.
        picked = picked.float() + take(bias, ids, wanted & within(ids, bias.shape[0]))
    total = weighted_sum(picked, None if scales is None else scales.where(wanted, 0))
    for name, skip in (("skip1", skip1), ("skip2", skip2)):
        if skip is not None:
            expect(name, skip, (tokens, width), *FLOATS)
            total = total + skip
    return total.to(rows.dtype).contiguous()


def re_routing(
    tokens: Tensor, counts: Tensor, *, per_token_scales: Tensor | None, tokens_dtype: int | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    expect_rank("tokens", tokens, 2)
    expect_label("tokens_dtype", tokens_dtype)
    expect_indices("expert_token_num_per_rank", counts, 2)
    if counts.numel() == 0:
        raise ArgumentError(
            "expert_token_num_per_rank", "have a rank and an expert", f"shape {list(counts.shape)}"
        )
    count = tokens.shape[0]
    old_ends = counts.flatten().cumsum(0).view(counts.shape).t().flatten()
    new_ends = counts.t().flatten().cumsum(0)
    rows = torch.arange(count, device=tokens.device)
    groups = torch.searchsorted(new_ends, rows, right=True).clamp(max=counts.numel() - 1)
    sources = rows + (old_ends - new_ends)[groups]
    # Counts that do not add up to the rows are no error.
    wanted = within(sources, count) & (rows < new_ends[-1])
    if per_token_scales is None:
        scales = tokens.new_zeros(count, dtype=torch.float32)
    else:
        expect_rank("per_token_scales", per_token_scales, 1, 2, 3)
        expect_shape("per_token_scales", per_token_scales, (count, *per_token_scales.shape[1:]))
        scales = take(per_token_scales, sources, wanted)
    return (
        take(tokens, sources, wanted),
        scales,
        sources.where(wanted, 0).int(),
        counts.sum(0, dtype=counts.dtype),
    )
