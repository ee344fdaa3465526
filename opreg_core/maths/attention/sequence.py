"""Attention within one sequence, a bounded number of query rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span

Bias: TypeAlias = Callable[[Span, slice, int], Tensor]
Softmax: TypeAlias = Callable[[Tensor], Tensor]

_TILE_ELEMENTS = 1 << 23


@dataclass(slots=True)
class Job:
    """The arguments of `attend` that all sequences share."""

    query: Tensor
    out: Tensor
    scale: float
    causal: Literal["start", "end"] | None
    bias: Bias | None
    softmax: Softmax | None
    lse: Tensor | None


def attend_sequence(job: Job, span: Span, key: Tensor, value: Tensor) -> None:
    """Write one sequence's rows, given its keys `[L, Hk, D]` and values `[L, Hk, Dv]` in the working dtype."""
    heads = job.query.shape[1]
    key, value = key.transpose(0, 1), value.transpose(0, 1)
    diagonal = span.keys - span.queries if job.causal == "end" else 0
    step = max(1, _TILE_ELEMENTS // (heads * span.keys))
    for start in range(0, span.queries, step):
        rows = slice(start, min(start + step, span.queries))
        keys = max(1, min(span.keys, rows.stop + diagonal)) if job.causal else span.keys
        query = job.query[span.packed(rows)].to(key.dtype).transpose(0, 1) * job.scale
        scores = (query.reshape(len(key), -1, key.shape[2]) @ key[:, :keys].mT).view(heads, -1, keys)
        if job.bias is not None:
            bias = job.bias(span, rows, keys)
            scores = scores.masked_fill_(bias, -torch.inf) if bias.dtype == torch.bool else scores.add_(bias)
        if job.causal:
            future = torch.ones(scores.shape[1:], dtype=torch.bool, device=scores.device)
            scores.masked_fill_(future.triu_(start + diagonal + 1), -torch.inf)
        if job.lse is not None:
            job.lse[span.packed(rows)] = scores.logsumexp(-1).T
        weights = scores.softmax(-1) if job.softmax is None else job.softmax(scores)
        result = weights.reshape(len(key), -1, keys) @ value[:, :keys]
        job.out[span.packed(rows)] = result.view(heads, -1, value.shape[2]).transpose(0, 1)
