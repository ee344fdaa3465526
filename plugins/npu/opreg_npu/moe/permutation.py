"""The differentiable pair that training uses: rows in expert order, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_choice,
    expect_dtype,
    expect_rank,
    expect_shape,
    required,
)
from opreg_npu.moe.rows import by_expert, expect_indices, expect_rows, inverse, take, weighted_sum, within


def _picks(indices: Any) -> int:
    count: int = indices.shape[1] if len(indices.shape) == 2 else 1
    return count


def permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None) -> tuple[Tensor, Tensor]:
    expect_rank("tokens", tokens, 2)
    expect_dtype("tokens", tokens, *FLOATS, torch.int8)
    expect_indices("indices", indices, 1, 2)
    expect_shape("indices", indices, (tokens.shape[0], "K")[: indices.dim()])
    if (num_out_tokens or 0) < 0 and indices.numel() + (num_out_tokens or 0) < 0:
        raise ArgumentError("num_out_tokens", f"drop at most the {indices.numel()} rows", num_out_tokens)
    order = by_expert(indices)
    return take(tokens, order[: num_out_tokens or None] // _picks(indices)), inverse(order)


def permute_grad_v2(grad: Tensor, place: Tensor, tokens: int, dtype: torch.dtype, picks: int) -> Tensor:
    expect_rows("grad_permuted_tokens", grad)
    expect_indices("sorted_indices", place, 1)
    expect_shape("sorted_indices", place, (tokens * picks,))
    expect_choice("tokens_dtype", dtype, FLOATS)
    place = place.reshape(tokens, picks)
    return weighted_sum(take(grad, place, within(place, grad.shape[0])), None).to(dtype)


def permute_grad(tokens: Tensor, grad: Tensor, indices: Tensor, place: Tensor) -> Tensor:
    expect_rows("tokens", tokens)
    expect_indices("indices", indices, 1, 2)
    expect_shape("grad_permuted_tokens", grad, ("R", tokens.shape[1]))
    return permute_grad_v2(grad, place, tokens.shape[0], tokens.dtype, _picks(indices))


def permute_gradients(call: Call, grad: Tensor, _: Any) -> dict[str, Tensor]:
    sizes = call.tokens.shape[0], call.tokens.dtype, _picks(call.indices)
    return {"tokens": torch.ops.npu.npu_moe_token_permute_grad_v2(grad, call.outputs[1], *sizes)}


def _routes(place: Tensor, probs: Tensor | None) -> Tensor:
    """`place` as `[T, K]`."""
    expect_indices("sorted_indices", place, 1)
    if probs is None:
        return place.unsqueeze(1)
    expect_rows("probs", probs)
    if place.shape[0] != probs.numel():
        raise ArgumentError(
            "sorted_indices", f"have one entry for each of the {probs.numel()} probs", place.shape[0]
        )
    return place.reshape(probs.shape)


def unpermute(
    rows: Tensor, place: Tensor, probs: Tensor | None, restore_shape: Sequence[int] | None
) -> Tensor:
    expect_rows("permuted_tokens", rows)
    routes = _routes(place, probs)
    if probs is None:
        return take(rows, place, within(place, rows.shape[0]))
    # Skipped, not multiplied: a row that nothing wrote may hold NaN.
    return weighted_sum(take(rows, routes, within(routes, rows.shape[0]) & (probs != 0)), probs).to(
        rows.dtype
    )


def unpermute_with_rows(rows: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return unpermute(rows, *others), rows


def unpermute_grad_v2(
    grad: Tensor,
    place: Tensor,
    count: int,
    dtype: torch.dtype,
    probs: Tensor | None,
    restore_shape: Sequence[int] | None,
    rows: Tensor | None,
) -> tuple[Tensor, Tensor]:
    routes = _routes(place, probs)
    expect("grad_unpermuted_tokens", grad, (routes.shape[0], "H"), *FLOATS)
    expect_choice("permuted_tokens_dtype", dtype, FLOATS)
    wide, wanted = grad.float().unsqueeze(1), within(routes, count)
    if probs is None:
        shares, of_probs = wide, grad.new_zeros(())
    else:
        rows = required("permuted_tokens", rows, "with probs")
        expect("permuted_tokens", rows, (count, grad.shape[1]), *FLOATS)
        shares = wide * probs.float().unsqueeze(2)
        of_probs = (take(rows, routes, wanted) * wide).sum(2).to(probs.dtype).contiguous()
    # One more row collects the routes that were cut.
    sums = wide.new_zeros(count + 1, grad.shape[1]).index_add_(
        0, routes.where(wanted, count).flatten(), shares.flatten(0, 1)
    )
    return sums[:count].to(dtype, copy=True), of_probs


def unpermute_grad(
    rows: Tensor, grad: Tensor, place: Tensor, probs: Tensor | None, restore_shape: Sequence[int] | None
) -> tuple[Tensor, Tensor]:
    expect_rows("permuted_tokens", rows)
    return unpermute_grad_v2(grad, place, rows.shape[0], rows.dtype, probs, restore_shape, rows)


def unpermute_gradients(call: Call, grad: Tensor, *_: Any) -> dict[str, Tensor]:
    rows = call.permuted_tokens
    of_rows, of_probs = torch.ops.npu.npu_moe_token_unpermute_grad_v2(
        grad, call.sorted_indices, rows.shape[0], rows.dtype, call.probs, permuted_tokens=rows
    )
    return {"permuted_tokens": of_rows, "probs": of_probs}
