"""Sample calls of the accumulating product."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def matmul_add_fp32() -> Iterator[Sample]:
    draw = Draws(0)
    for name, dtype, batch, weight_batch in (
        ("plain", torch.float16, (), ()),
        ("batched", torch.bfloat16, (2,), (2,)),
        ("shared weight", torch.float16, (2,), ()),
    ):
        x, weight = draw.values(*batch, 32, 16, dtype=dtype), draw.values(*weight_batch, 32, 24, dtype=dtype)
        yield Sample(
            (x, weight, draw.values(*batch, 16, 24, dtype=torch.float32)), name=name, rtol=1e-4, atol=1e-4
        )
