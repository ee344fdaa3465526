"""Samples of the BLAS-style ops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

from opreg_catlass.declaring import NO_FLAGS
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def _floats() -> partial[torch.Tensor]:
    return partial(Draws().normal, dtype=torch.float32)


def gemm() -> Iterator[Sample]:
    draw = _floats()
    a, b = draw(5, 128), draw(7, 128)
    yield Sample(
        (a, b, torch.float32, 0.5, 0.0, False, True, False, False), name="aligned", rtol=1e-4, atol=1e-4
    )
    yield Sample((draw(5, 24), draw(24, 7), torch.float32, 1.0, 0.0, *NO_FLAGS), name="unaligned")


def gemv() -> Iterator[Sample]:
    draw = _floats()
    yield Sample((draw(5, 24), draw(24), torch.float32, 0.5, 0.0, *NO_FLAGS), name="scaled")


def symm() -> Iterator[Sample]:
    draw = _floats()
    square = draw(8, 8)
    yield Sample((square + square.T, draw(8, 5), torch.float32, 0, 0, 1.0), name="left")
    yield Sample((draw(5, 8), square + square.T, torch.float32, 1, 1, 1.0), name="right")


def trmm() -> Iterator[Sample]:
    draw = _floats()
    yield Sample((draw(8, 8).tril(), draw(8, 5), torch.float32, 0, 0, 0, 0, 1.0), name="left, lower")
    yield Sample((draw(5, 8), draw(8, 8).triu(), torch.float32, 1, 1, 1, 0, 0.5), name="right, transposed")


def planar() -> Iterator[Sample]:
    draw = Draws()
    yield Sample(tuple(draw.normal(rows, 24) for rows in (5, 5, 7, 7)), name="planes")


def inverse() -> Iterator[Sample]:
    yield Sample((_floats()(6, 6) + 6 * torch.eye(6, device="cpu"),), name="well conditioned")
