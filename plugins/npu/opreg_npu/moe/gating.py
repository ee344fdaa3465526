"""Choosing each token's experts."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError, Call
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
from opreg_core.maths.routing import keep_best_groups_, top_indices
from opreg_npu.moe.rows import expect_indices, expect_rows


def _softmax_choice(
    x: Tensor, finished: Tensor | None, k: int, renorm: bool
) -> tuple[Tensor, Tensor, Tensor]:
    expect_rank("x", x, 2, 3)
    expect_dtype("x", x, *FLOATS)
    if k < 0 or k > x.shape[-1]:
        raise ArgumentError("k", f"lie in [0, {x.shape[-1]}], the number of experts", k)
    wide = x.float().contiguous()
    scores = wide if renorm else wide.softmax(-1)
    ids = top_indices(scores, k)
    weights = scores.gather(-1, ids)
    if finished is not None:
        expect("finished", finished, x.shape[:-1], torch.bool)
        ids = ids.masked_fill(finished.unsqueeze(-1), x.shape[-1])
    return (weights.softmax(-1) if renorm else weights).to(x.dtype), ids.int().contiguous(), scores


def softmax_top_k(x: Tensor, finished: Tensor | None, k: int) -> tuple[Tensor, Tensor, Tensor]:
    weights, ids, _ = _softmax_choice(x, finished, k, renorm=False)
    tokens = math.prod(x.shape[:-1])
    token, slot = (torch.arange(size, dtype=torch.int32, device=x.device) for size in (tokens, k))
    return weights, ids, (slot * tokens + token.unsqueeze(1)).view(ids.shape)


def softmax_top_k_v2(
    x: Tensor, *, k: int, finished: Tensor | None, renorm: int | None, output_softmax: bool | None
) -> tuple[Tensor, Tensor, Tensor]:
    expect_choice("renorm", renorm, (0, 1, None))
    weights, ids, scores = _softmax_choice(x, finished, k, bool(renorm))
    return weights, ids, scores if output_softmax and not renorm else scores.new_empty(0)


def _expect_norm(renorm: int, norm_type: int) -> None:
    expect_choice("renorm", renorm, (0, 1))
    expect_choice("norm_type", norm_type, (0, 1))


def top_k_meta(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    x, groups = call.x, call.group_count
    expect_rows("x", x)
    _expect_norm(call.renorm, call.norm_type)
    expect_choice("group_select_mode", call.group_select_mode, (0, 1))
    tokens, experts = x.shape
    if call.bias is not None:
        expect("bias", call.bias, (experts,), x.dtype)
    if groups < 1 or experts % groups != 0:
        raise ArgumentError("group_count", f"divide the {experts} experts", groups)
    if not 1 <= call.k_group <= groups:
        raise ArgumentError("k_group", f"lie in [1, {groups}], the group_count", call.k_group)
    if call.k < 1 or call.k > call.k_group * (experts // groups):
        raise ArgumentError(
            "k", f"lie in [1, {call.k_group * (experts // groups)}], the experts of k_group groups", call.k
        )
    if call.group_select_mode == 1 and experts == groups:
        raise ArgumentError("group_select_mode", "be 0 for groups of one expert", 1)
    if call.input_ids is not None or call.tid2eid is not None:
        expect("input_ids", required("input_ids", call.input_ids, "with tid2eid"), (tokens,), *INDICES)
        expect(
            "tid2eid", required("tid2eid", call.tid2eid, "with input_ids"), ("vocabulary", call.k), *INDICES
        )
    chosen = (tokens, call.k)
    return (
        x.new_empty(chosen),
        x.new_empty(chosen, dtype=torch.int32),
        x.new_empty(x.shape, dtype=torch.float32),
    )


def top_k(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    top_k_meta(call)
    wide = call.x.float().contiguous()
    # torch.sigmoid rounds a tensor's last few elements differently, which would break ties.
    norm = wide.neg().exp_().add_(1).reciprocal_() if call.norm_type else wide.softmax(1)
    if call.tid2eid is None:
        scores = norm.clone() if call.bias is None else norm + call.bias.float()
        keep_best_groups_(scores, call.group_count, call.k_group, 1 + call.group_select_mode, -torch.inf)
        ids = top_indices(scores, call.k)
    else:
        _expect_below("input_ids", call.input_ids, call.tid2eid.shape[0])
        ids = _expect_below("tid2eid", call.tid2eid.index_select(0, call.input_ids).long(), norm.shape[1])
    weights = norm.gather(1, ids)
    if call.norm_type or call.renorm:
        weights = weights / (weights.sum(1, keepdim=True) + call.eps)
    return (weights * call.routed_scaling_factor).to(call.x.dtype), ids.int().contiguous(), norm


def _expect_below(name: str, indices: Tensor, count: int) -> Tensor:
    if (outside := indices[(indices < 0) | (indices >= count)]).numel():
        raise ArgumentError(name, f"hold values in [0, {count})", outside[0].item())
    return indices


def top_k_backward(
    x_norm: Tensor,
    grad_y: Tensor,
    ids: Tensor,
    *,
    renorm: int,
    norm_type: int,
    routed_scaling_factor: float,
    eps: float,
) -> Tensor:
    _expect_norm(renorm, norm_type)
    expect_rows("x_norm", x_norm)
    expect_indices("expertIdx", ids, 2)
    expect_shape("expertIdx", ids, (x_norm.shape[0], "k"))
    expect("grad_y", grad_y, ids.shape, *FLOATS)
    norm, grad = x_norm.float().contiguous(), grad_y.float() * routed_scaling_factor
    chosen = norm.gather(1, ids.long())
    if norm_type or renorm:
        total = chosen.sum(1, keepdim=True) + eps
        grad = (grad - (grad * chosen).sum(1, keepdim=True) / total) / total
    if norm_type == 0:
        mean = (grad * chosen).sum(1, keepdim=True)
        return (-norm * mean).scatter_add(1, ids.long(), grad * chosen).to(grad_y.dtype)
    at_ids = grad * chosen * (1 - chosen)
    return torch.zeros_like(norm).scatter_add(1, ids.long(), at_ids).to(grad_y.dtype)


def top_k_gradients(call: Call, grad: Tensor, *others: Any) -> dict[str, Tensor]:
    _, ids, norm = call.outputs
    options = {name: call.kwargs[name] for name in ("renorm", "norm_type", "routed_scaling_factor", "eps")}
    return {"x": torch.ops.npu.npu_moe_gating_top_k_backward(norm, grad, ids, **options)}
