"""Sample calls of the quantising ops. Providers may round a value near a half either way."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_atb.sampling import Draw, zeros
from opreg_core import Sample


def quant_rms_norm() -> Iterator[Sample]:
    draw = Draw(0)
    for name, dtype, shape, vector, options in (
        ("default eps", torch.float16, (2, 3, 32), (1, 32), {}),
        ("large eps", torch.bfloat16, (5, 48), (48,), {"eps": 0.5}),
    ):
        x, gamma, beta = (draw.values(dtype, *sizes) for sizes in (shape, vector, vector))
        scale, offset = draw.around(0.03, dtype, 1), draw.integers(-9, 9, 1, dtype=torch.int8)
        args = (x, gamma, beta, scale, offset, zeros(torch.int8, *shape))
        yield Sample(args, options, name=name, rtol=0, atol=1)


def quantize_per_tensor() -> Iterator[Sample]:
    draw = Draw(1)
    for name, dtype, scales, offsets in (
        ("one scale", torch.float16, 1, 1),
        ("per channel", torch.float16, 32, 32),
        ("no zero point", torch.bfloat16, 1, 0),
    ):
        scale, zero_point = draw.around(0.02, dtype, scales), draw.integers(-9, 9, offsets, dtype=torch.int8)
        args = (draw.values(dtype, 5, 32), scale, zero_point, zeros(torch.int8, 5, 32))
        yield Sample(args, name=name, rtol=0, atol=1)
