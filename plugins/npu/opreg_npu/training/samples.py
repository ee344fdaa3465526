"""Sample calls of the sampling filter, the loss, the optimiser and the cast."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices

_TARGET = [3, -100, 0, 17, 22]


def npu_top_k_top_p() -> Iterator[Sample]:
    draws = Draws()
    logits, p = draws.normal(4, 50, dtype=torch.float32), draws.uniform(4, low=0.3, high=0.9)
    yield Sample((logits, p, indices([10, 50, 7, 1])), name="both")
    yield Sample((draws.normal(2, 50), None, indices([5, 20])), name="only k")
    yield Sample((draws.normal(2, 50), draws.uniform(2, low=0.3, high=0.9).half()), name="only p")


def cross_entropy_loss() -> Iterator[Sample]:
    draws = Draws()
    yield Sample((draws.normal(5, 24), indices(_TARGET, torch.int64)), {"reduction": "none"}, name="each row")
    logits, weight = draws.normal(5, 24, dtype=torch.float32).requires_grad_(), draws.scales(24, around=1)
    yield Sample(
        (logits, indices(_TARGET, torch.int64), weight), {"label_smoothing": 0.1}, name="smoothed mean"
    )


def cross_entropy_loss_backward() -> Iterator[Sample]:
    draws = Draws()
    for reduction, count, dtype in (("none", 5, torch.float16), ("mean", 1, torch.float32)):
        grad, log_prob = draws.normal(count, dtype=dtype), draws.normal(5, 24, dtype=dtype).log_softmax(1)
        tensors = grad, log_prob, indices(_TARGET, torch.int64), draws.scales(24, around=1)
        yield Sample(tensors, {"reduction": reduction, "label_smoothing": 0.1}, name=reduction)


def adam_w() -> Iterator[Sample]:
    draws = Draws()
    for name, dtype, maximize in (
        ("float32", torch.float32, None),
        ("float16, maximize", torch.float16, True),
    ):
        grad, var, m = (draws.normal(5, 16, dtype=dtype) for _ in range(3))
        out = [var, m, draws.scales(5, 16, around=1, dtype=dtype)]
        yield Sample(
            (0.81, 0.9801, 0.05, 0.1, 0.9, 0.99, 1e-8, grad, None, False, maximize), {"out": out}, name=name
        )


def npu_dtype_cast() -> Iterator[Sample]:
    draws = Draws()
    yield Sample((draws.normal(3, 16, dtype=torch.float32).requires_grad_(), torch.float16), name="narrow")
    yield Sample((draws.integers(3, 16), torch.float32), name="from integers")


def npu_dtype_cast_backward() -> Iterator[Sample]:
    yield Sample((Draws().normal(3, 16), torch.float32), name="widen")
    yield Sample((Draws().normal(3, 16), torch.float16), name="same dtype")
