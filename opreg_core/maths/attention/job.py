"""What all sequences of one call share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.sources import Source

Bias: TypeAlias = Callable[[Span, slice, int], Tensor]
Softmax: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(slots=True)
class Job:
    """The arguments of `attend`, and the dtype to compute in."""

    query: Tensor
    keys: Source
    values: Source | int
    scale: float
    out: Tensor
    causal: Literal["start", "end"] | None
    bias: Bias | None
    softmax: Softmax | None
    lse: Tensor | None
    dtype: torch.dtype


def additive(bias: Tensor, dtype: torch.dtype) -> Tensor:
    """A bias as numbers to add."""
    if bias.dtype is torch.bool:
        return torch.zeros_like(bias, dtype=dtype).masked_fill_(bias, -torch.inf)
    return bias.to(dtype)


def apply_bias(scores: Tensor, bias: Tensor) -> None:
    if bias.dtype is torch.bool:
        scores.masked_fill_(bias, -torch.inf)
    else:
        scores.add_(bias)


def sees_nothing(scores: Tensor) -> Tensor:
    """`[..., 1]`, True for the rows whose softmax is 0 / 0."""
    return scores.amax(-1, keepdim=True).isneginf()
