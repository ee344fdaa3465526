"""Sample calls of the norms."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws

_CASES = (("float16", torch.float16, (32,)), ("float32, 2-D gamma", torch.float32, (3, 32)))


def _inputs(rows: int, weights: int, *, trained: bool = False) -> Iterator[tuple[str, list[Tensor]]]:
    draws = Draws()
    for name, dtype, trailing in _CASES:
        tensors = [draws.normal(*shape, dtype=dtype) for shape in [(2, 3, 32)] * rows + [trailing] * weights]
        yield name, [tensor.requires_grad_(trained and dtype == torch.float32) for tensor in tensors]


def npu_rms_norm() -> Iterator[Sample]:
    return (Sample(tensors, name=name) for name, tensors in _inputs(1, 1, trained=True))


def npu_gemma_rms_norm() -> Iterator[Sample]:
    return (Sample((*tensors, 1e-5), name=name) for name, tensors in _inputs(1, 1))


def npu_add_rms_norm() -> Iterator[Sample]:
    return (Sample(tensors, name=name) for name, tensors in _inputs(2, 1))


def npu_add_layer_norm() -> Iterator[Sample]:
    return (Sample((*tensors, 1e-5, True), name=name) for name, tensors in _inputs(2, 2, trained=True))


def npu_rms_norm_backward() -> Iterator[Sample]:
    for name, (dy, x, gamma) in _inputs(2, 1):
        rstd = x.float().square().mean(list(range(-gamma.dim(), 0)), keepdim=True).rsqrt()
        yield Sample((dy, x, gamma, rstd), name=name)


def npu_add_layer_norm_backward() -> Iterator[Sample]:
    for name, (dy, x1, x2, dsum, gamma) in _inputs(4, 1):
        variance, mean = torch.var_mean(
            (x1.float() + x2).flatten(-gamma.dim()), -1, correction=0, keepdim=True
        )
        yield Sample(
            (dy, x1, x2, variance.rsqrt(), mean, gamma, dsum if gamma.dim() == 1 else None), name=name
        )
