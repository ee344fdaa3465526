"""Sample calls of the quantising ops. Providers may round a value near a half either way."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, zeros


def quant_rms_norm() -> Iterator[Sample]:
    draw = Draws(0)
    for name, dtype, shape, vector, options in (
        ("default eps", torch.float16, (2, 3, 32), (1, 32), {}),
        ("large eps", torch.bfloat16, (5, 48), (48,), {"eps": 0.5}),
    ):
        x, gamma, beta = (draw.values(*sizes, dtype=dtype) for sizes in (shape, vector, vector))
        scale, offset = draw.scales(1, around=0.03, dtype=dtype), draw.integers(1, low=-9, high=9)
        args = (x, gamma, beta, scale, offset, zeros(*shape, dtype=torch.int8))
        yield Sample(args, options, name=name, rtol=0, atol=1)


def quantize_per_tensor() -> Iterator[Sample]:
    draw = Draws(1)
    for name, dtype, scales, offsets in (
        ("one scale", torch.float16, 1, 1),
        ("per channel", torch.float16, 32, 32),
        ("no zero point", torch.bfloat16, 1, 0),
    ):
        scale, zero_point = (
            draw.scales(scales, around=0.02, dtype=dtype),
            draw.integers(offsets, low=-9, high=9),
        )
        args = (draw.values(5, 32, dtype=dtype), scale, zero_point, zeros(5, 32, dtype=torch.int8))
        yield Sample(args, name=name, rtol=0, atol=1)
