"""RMS norm and layer norm, and their gradients."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import FLOATS, expect
from opreg_core.maths.norms import trailing_dims, weighted_rms_norm
from opreg_npu.tensors import expect_broadcast, expect_count, expect_floats, rounded


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    _check("input", input, gamma)
    return _rms_norm(input, gamma, epsilon)


def npu_gemma_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    _check("input", input, gamma)
    return _rms_norm(input, gamma.float() + 1, epsilon)


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    _check("x1", x1, gamma)
    expect_floats(x2=x2)
    expect_broadcast(x1.shape, x2=x2)
    x = rounded(x1 + x2, x1.dtype)
    return *_rms_norm(x, gamma, epsilon), x


def npu_rms_norm_backward(dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    _check("input", input, gamma)
    expect("dy", dy, input.shape, *FLOATS)
    rstd = _statistic("rstd", rstd, input, gamma)
    dy, normed = dy.float(), input * rstd
    weighted = dy * gamma
    dx = rstd * (weighted - normed * (weighted * normed).mean(trailing_dims(gamma), keepdim=True))
    return rounded(dx, input.dtype), _over_rows(dy * normed, gamma)


def rms_norm_gradients(call: Call, dy: Tensor, _: None) -> dict[str, Tensor]:
    dx, dgamma = torch.ops.npu.npu_rms_norm_backward(dy, call.input, call.gamma, call.outputs[1])
    return {"input": dx, "gamma": dgamma}


def npu_add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, additional_output: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check("x1", x1, gamma)
    expect("x2", x2, x1.shape, *FLOATS)
    expect("beta", beta, gamma.shape, *FLOATS)
    dims, x = trailing_dims(gamma), x1.float() + x2
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    rstd = (centred.square().mean(dims, keepdim=True) + epsilon).rsqrt()
    y = centred * rstd * gamma + beta
    dtype = x1.dtype if x1.dtype == x2.dtype else torch.float32
    mean, rstd = (one.flatten(dims[0]).contiguous() for one in (mean, rstd))
    return rounded(y, dtype), mean, rstd, rounded(x, dtype)


def npu_add_layer_norm_backward(
    dy_opt: Tensor | None,
    x1: Tensor,
    x2: Tensor,
    rstd: Tensor,
    mean: Tensor,
    gamma: Tensor,
    dsum_opt: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check("x1", x1, gamma)
    for name, tensor in (("x2", x2), ("dy_opt", dy_opt), ("dsum_opt", dsum_opt)):
        if tensor is not None:
            expect(name, tensor, x1.shape, *FLOATS)
    rstd, mean = _statistic("rstd", rstd, x1, gamma), _statistic("mean", mean, x1, gamma)
    dims, normed = trailing_dims(gamma), (x1.float() + x2 - mean) * rstd
    dy = torch.zeros_like(normed) if dy_opt is None else dy_opt.float()
    weighted = dy * gamma
    along = (weighted * normed).mean(dims, keepdim=True)
    dx = rstd * (weighted - weighted.mean(dims, keepdim=True) - normed * along)
    dx = rounded(dx if dsum_opt is None else dx + dsum_opt, x1.dtype)
    # The schema declares no alias, and compilers rely on that.
    return dx, dx.clone(), _over_rows(dy * normed, gamma), _over_rows(dy, gamma)


def add_layer_norm_gradients(
    call: Call, dy: Tensor, _mean: None, _rstd: None, dx: Tensor
) -> dict[str, Tensor]:
    _, mean, rstd, _ = call.outputs
    found = torch.ops.npu.npu_add_layer_norm_backward(dy, call.x1, call.x2, rstd, mean, call.gamma, dx)
    return dict(zip(("x1", "x2", "gamma", "beta"), found, strict=True))


def _check(name: str, x: Tensor, gamma: Tensor) -> None:
    expect_floats(**{name: x}, gamma=gamma)
    if not 0 < gamma.dim() <= x.dim() or gamma.shape != x.shape[-gamma.dim() :]:
        raise ArgumentError("gamma", f"have the trailing shape of {name} {list(x.shape)}", list(gamma.shape))


def _rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    y, rstd = weighted_rms_norm(x, gamma, epsilon)
    return rounded(y, x.dtype), rstd.contiguous()


def _statistic(name: str, values: Tensor, x: Tensor, gamma: Tensor) -> Tensor:
    """A forward's number for each row, shaped to broadcast against `x`."""
    rows = x.shape[: -gamma.dim()]
    expect_count(name, values, math.prod(rows), "normalised row", *FLOATS)
    return values.float().reshape(*rows, *[1] * gamma.dim())


def _over_rows(values: Tensor, gamma: Tensor) -> Tensor:
    # The new dimension is there because a sum over no dimensions is one over all.
    return values[None].sum(list(range(values.dim() + 1 - gamma.dim()))).contiguous()
