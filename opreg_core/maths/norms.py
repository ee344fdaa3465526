"""Normalising over the last dimensions, in float32."""

from __future__ import annotations

from torch import Tensor


def root_mean_square(x: Tensor, eps: float) -> Tensor:
    """`sqrt(mean(x ** 2) + eps)` in float32, with a last size of 1."""
    return x.float().square().mean(-1, keepdim=True).add_(eps).sqrt_()


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x` over the root mean square of its last dimension, as a new float32 tensor."""
    x = x.float()
    return x / root_mean_square(x, eps)


def weighted_rms_norm(x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """`(x * rstd * gamma, rstd)` in float32. All the trailing dimensions that `gamma` covers count together."""
    x = x.float()
    rstd = (x.square().mean(trailing_dims(gamma), keepdim=True) + eps).rsqrt()
    return x * rstd * gamma, rstd


def trailing_dims(gamma: Tensor) -> list[int]:
    return list(range(-gamma.dim(), 0))
