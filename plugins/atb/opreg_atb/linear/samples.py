"""Sample calls of the accumulating product."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_atb.sampling import Draw
from opreg_core import Sample


def matmul_add_fp32() -> Iterator[Sample]:
    draw = Draw(0)
    for name, dtype, batch, weight_batch in (
        ("plain", torch.float16, (), ()),
        ("batched", torch.bfloat16, (2,), (2,)),
        ("shared weight", torch.float16, (2,), ()),
    ):
        x, weight = draw.values(dtype, *batch, 32, 16), draw.values(dtype, *weight_batch, 32, 24)
        yield Sample((x, weight, draw.values(torch.float32, *batch, 16, 24)), name=name, rtol=1e-4, atol=1e-4)
