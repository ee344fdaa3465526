"""The steps of `SyncBatchNorm`, which torch has only for accelerators. They take host tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_sim import _torch
from opreg_sim.device.execution import execute
from opreg_sim.device.plans import Plan

_WRITTEN = frozenset({"running_mean", "running_var", "out"})


def kernels() -> dict[str, Callable[..., Any]]:
    steps: dict[str, Callable[..., Any]] = {
        "batch_norm_stats": _statistics,
        "batch_norm_gather_stats_with_counts": _pooled_statistics,
        "batch_norm_elemt": _normalized,
        "batch_norm_elemt.out": _normalized,
        "batch_norm_backward_reduce": _gradient_sums,
        "batch_norm_backward_elemt": _input_gradient,
    }
    return {name: partial(_run, _plan(name, step)) for name, step in steps.items()}


def _plan(name: str, step: Callable[..., Any]) -> Plan:
    names = tuple(argument.name for argument in _torch.arguments_of(_torch.aten_op(name)))
    return Plan(f"aten::{name}", step, names, _WRITTEN, ())


@_torch.hide_from_dynamo
def _run(plan: Plan, /, *args: Any, **kwargs: Any) -> Any:
    return execute(plan, args, kwargs)


def _wide(x: Tensor) -> torch.dtype:
    """The dtype of the statistics of `x`."""
    if x.dim() < 2 or not x.is_floating_point():
        raise ArgumentError("input", "be floats of shape [N, C, ...]", f"{x.dtype} of shape {list(x.shape)}")
    return torch.promote_types(x.dtype, torch.float32)


def _by_channel(x: Tensor, name: str, values: Tensor) -> Tensor:
    """`values`, shaped to broadcast over `x`."""
    dtype = _wide(x)
    if values.shape != (x.shape[1],):
        raise ArgumentError(name, f"have shape [{x.shape[1]}], a value for each channel", list(values.shape))
    return values.to(dtype).view(-1, *[1] * (x.dim() - 2))


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return (variance + eps).rsqrt().masked_fill(variance + eps == 0, 0)


def _statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x.to(_wide(x)), _other_dims(x), correction=0)
    return mean, _inverse_deviation(variance, eps)


def _pooled_statistics(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`means` and `invstds` have a row for each rank, and `counts` says how many values each row stands for."""
    if means.dim() != 2 or invstds.shape != means.shape or counts.numel() != len(means):
        got = f"{list(means.shape)}, {list(invstds.shape)} and {list(counts.shape)}"
        raise ArgumentError("mean, invstd and counts", "have shapes [ranks, C], [ranks, C] and [ranks]", got)
    total = counts.double().sum()
    shares = counts.double().view(-1, 1) / total
    variances = (invstds.double() ** -2 - eps).clamp(min=0).masked_fill(invstds == 0, 0)
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean) ** 2)).sum(0)
    for running, value in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running.double() + momentum * value)
    return mean.to(_wide(x)), _inverse_deviation(variance, eps).to(_wide(x))


def _gain(x: Tensor, invstd: Tensor, weight: Tensor | None) -> Tensor:
    gain = _by_channel(x, "invstd", invstd)
    return gain if weight is None else gain * _by_channel(x, "weight", weight)


def _normalized(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    *,
    out: Tensor | None = None,
) -> Tensor:
    result = (x - _by_channel(x, "mean", mean)) * _gain(x, invstd, weight)
    if bias is not None:
        result += _by_channel(x, "bias", bias)
    return result.to(x.dtype) if out is None else out.resize_(x.shape).copy_(result)


def _gradient_sums(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    """The sums of `grad` and of `grad * (x - mean)`, then the gradients of the weight and the bias."""
    plain = grad.sum(_other_dims(x), dtype=_wide(x))
    centred = (grad * (x - _by_channel(x, "mean", mean))).sum(_other_dims(x))
    dtype = plain.dtype if weight is None else weight.dtype
    return (
        plain if for_input else None,
        centred if for_input else None,
        (centred * invstd).to(dtype) if for_weight else None,
        plain.to(dtype, copy=True) if for_bias else None,
    )


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    offset = _by_channel(x, "sum_dy", plain_sum) / total
    slope = _by_channel(x, "sum_dy_xmu", centred_sum) / total * _by_channel(x, "invstd", invstd) ** 2
    centred = x - _by_channel(x, "mean", mean)
    return ((grad - offset - centred * slope) * _gain(x, invstd, weight)).to(x.dtype)
