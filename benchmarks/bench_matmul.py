"""CATLASS's portable matmuls against torch's own, in float32, in 16 bits and by widening."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from harness import Figure, time_ratio

import opreg_catlass

SIZE = 1024


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    yield from against_float32()


def against_float32() -> Iterator[Figure]:
    a, b = torch.randn(2, SIZE, SIZE)
    quantised = (*torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8), *torch.rand(2, SIZE) / 100)
    cases = [
        ("basic_matmul", "float16", (a.half(), b.half(), torch.float16), 1.25),
        ("basic_matmul", "bfloat16", (a.bfloat16(), b.bfloat16(), torch.bfloat16), 1.25),
        ("quant_matmul", "int8", quantised, 2.0),
    ]
    for name, dtype, args, target in cases:
        ours = partial(getattr(opreg_catlass, name), *args)
        yield time_ratio(f"{name} {SIZE}³ {dtype} / float32 mm", ours, lambda: torch.mm(a, b), at_most=target)
