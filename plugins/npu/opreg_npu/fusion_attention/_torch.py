"""The private torch APIs that this family uses."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import DataDependentOutputException


def refuse_tracing(reason: str) -> None:
    """In a meta: make torch.compile run this call eagerly. With fullgraph, and in export, it raises."""
    if TracingContext.try_get() is not None:
        raise DataDependentOutputException(reason)  # type: ignore[arg-type]


def fused_cpu_gradients(tensors: Sequence[Tensor], causal: bool, scale: float) -> tuple[Tensor, ...]:
    """dq, dk and dv from dy, query, key, value, the output and the log of each softmax's denominator."""
    dy, query, key, value, output, log = tensors
    # Older releases know no grouped heads. With kv heads as the batch, a group shares one without a copy.
    groups = (key.shape[0] * key.shape[1], query.shape[1] // key.shape[1])
    dy, grouped, output, log = (one.view(*groups, *one.shape[2:]) for one in (dy, query, output, log))
    shared = (one.flatten(0, 1).unsqueeze(1).expand(*groups, -1, -1) for one in (key, value))
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    dq, dk, dv = backward(dy, grouped, *shared, output, log, 0.0, causal, scale=scale)
    return dq.reshape(query.shape), dk.sum(1).view(key.shape), dv.sum(1).view(value.shape)
