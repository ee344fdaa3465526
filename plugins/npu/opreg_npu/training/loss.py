"""Cross entropy and its gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_choice, expect_device, expect_single
from opreg_core.maths.indices import extremes
from opreg_npu.tensors import rounded


def cross_entropy_loss_meta(call: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check(call, "input", call.input)
    new, shape = call.input.new_empty, call.input.shape
    return new(shape[0] if call.reduction == "none" else 1), new(shape), new(0), new(0)


def cross_entropy_loss(call: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, smoothing = call.input, call.label_smoothing
    _check(call, "input", x)
    kept, target, weight = _targets(call, x)
    log_prob = x.log_softmax(1, torch.float32)
    loss = -weight[target] * log_prob.gather(1, target[:, None])[:, 0]
    if smoothing:
        loss = (1 - smoothing) * loss - smoothing / x.shape[1] * (log_prob @ weight)
    loss = loss.where(kept, 0)
    if call.reduction != "none":
        loss = loss.sum(0, keepdim=True) / _divisor(call, weight[target], kept)
    return rounded(loss, x.dtype), rounded(log_prob, x.dtype), x.new_empty(0), x.new_empty(0)


def cross_entropy_loss_backward_meta(call: Any) -> Tensor:
    grad: Tensor = call.grad_loss
    _check(call, "log_prob", call.log_prob)
    if call.reduction == "none" and grad.numel() != 1:
        expect("grad_loss", grad, call.target.shape, *FLOATS)
    else:
        expect_single("grad_loss", grad, *FLOATS)
    expect_device(call.log_prob.device, grad_loss=grad)
    return grad.new_empty(call.log_prob.shape)


def cross_entropy_loss_backward(call: Any) -> Tensor:
    result, log_prob = cross_entropy_loss_backward_meta(call), call.log_prob
    kept, target, weight = _targets(call, log_prob)
    per_row = (call.grad_loss.flatten().float() / _divisor(call, weight[target], kept)).where(kept, 0)
    on_target = per_row * weight[target] * (1 - call.label_smoothing)
    on_every_class = weight * (call.label_smoothing / log_prob.shape[1])
    grad = log_prob.float().exp().mul_((on_target + per_row * on_every_class.sum())[:, None])
    if call.label_smoothing:
        grad.addr_(per_row, on_every_class, alpha=-1)
    return result.copy_(grad.scatter_add_(1, target[:, None], -on_target[:, None]))


def gradients(
    call: Call, grad_loss: Tensor, _log_prob: None, grad_zloss: Tensor, _lse: None
) -> dict[str, Tensor]:
    _, log_prob, _, lse = call.outputs
    tensors = grad_loss, log_prob, call.target, call.weight, grad_zloss, lse
    options = call.reduction, call.ignore_index, call.label_smoothing
    return {"input": torch.ops.npu.npu_cross_entropy_loss_backward(*tensors, *options)}


def _check(call: Any, name: str, scores: Tensor) -> None:
    expect(name, scores, ("N", "C"), *FLOATS)
    if scores.shape[1] == 0:
        raise ArgumentError(name, "have at least one class", f"shape {list(scores.shape)}")
    expect("target", call.target, scores.shape[:1], *INDICES)
    if call.weight is not None:
        expect("weight", call.weight, scores.shape[1:], *FLOATS)
    expect_device(scores.device, target=call.target, weight=call.weight)
    expect_choice("reduction", call.reduction, ("mean", "sum", "none"))
    if not 0 <= call.label_smoothing <= 1:
        raise ArgumentError("label_smoothing", "be between 0 and 1", call.label_smoothing)


def _targets(call: Any, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which rows count, each row's class (0 where it does not count), and each class's weight."""
    classes = scores.shape[1]
    target = call.target.long()
    kept = target != call.ignore_index
    target = target.where(kept, 0)
    for value in extremes(target) if target.numel() else ():
        if not 0 <= value < classes:
            raise ArgumentError(
                "target", f"be in [0, {classes}) or be ignore_index ({call.ignore_index})", value
            )
    return (
        kept,
        target,
        scores.new_ones(classes, dtype=torch.float32) if call.weight is None else call.weight.float(),
    )


def _divisor(call: Any, row_weights: Tensor, kept: Tensor) -> Tensor | int:
    return row_weights.where(kept, 0).sum() if call.reduction == "mean" else 1
