"""Samples of the floating-point matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.declaring import NO_FLAGS
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def plain() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(5, 24), draw.normal(24, 7), torch.float16, *NO_FLAGS), name="float16")
    a, b = draw.normal(24, 5, dtype=torch.float32), draw.normal(7, 24, dtype=torch.float32)
    yield Sample((a, b, torch.float32, True, True, False, False), name="transposed float32")
    a, b = draw.normal(16, 32, dtype=torch.bfloat16), draw.normal(48, 32, dtype=torch.bfloat16)
    yield Sample((a, b, torch.bfloat16, False, True, True, True), name="NZ bfloat16")


def add() -> Iterator[Sample]:
    draw = Draws()
    yield Sample(
        (draw.normal(5, 24), draw.normal(24, 7), draw.normal(5, 7), torch.float16, *NO_FLAGS), name="float16"
    )
    a, b, x = (draw.normal(*shape, dtype=torch.float32) for shape in ((24, 5), (7, 24), (5, 7)))
    yield Sample((a, b, x, torch.float32, True, True, False, False), name="transposed float32")


def biased() -> Iterator[Sample]:
    for sample in add():
        mat1, mat2, x, *rest = sample.args
        yield Sample((mat1, mat2, x[0].clone(), *rest), name=sample.name)


def batched() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(3, 5, 24), draw.normal(3, 24, 7), torch.float16, *NO_FLAGS), name="float16")
    yield Sample((draw.normal(1, 5, 24), draw.normal(1, 24, 7), torch.float16, *NO_FLAGS), name="one matrix")
    a, b = draw.normal(2, 16, 5, dtype=torch.float32), draw.normal(2, 32, 16, dtype=torch.float32)
    yield Sample((a, b, torch.float32, True, True, False, True), name="transposed NZ float32")


def strided_batched() -> Iterator[Sample]:
    draw = Draws()
    a, b = draw.normal(3, 5, 24), draw.normal(3, 24, 7)
    yield Sample((a, b, torch.float16, *NO_FLAGS, False, False), name="batch first")
    a, b = draw.normal(24, 3, 5, dtype=torch.float32), draw.normal(7, 3, 24, dtype=torch.float32)
    yield Sample((a, b, torch.float32, True, True, False, False, True, True), name="batch second")
