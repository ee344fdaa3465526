"""Samples of the floating-point matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.samples.draws import Draws
from opreg_core import Sample


def plain() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(5, 24), draw.normal(24, 7), torch.float16, *[False] * 4), name="float16")
