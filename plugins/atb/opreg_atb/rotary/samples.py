"""Sample calls of the rotary embedding."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def rotary_embedding() -> Iterator[Sample]:
    draw = Draws(0)
    # The vendor keeps the first table of a process, with its dtype, so every sample has this one.
    angles = draw.values(20, 16, dtype=torch.float32, scale=3)
    for name, dtype, query_shape, key_shape, neox in (
        ("neox", torch.float16, (6, 128), (6, 64), True),
        ("interleaved", torch.float16, (6, 96), (6, 32), False),
        ("4-D", torch.float16, (2, 3, 4, 32), (2, 3, 2, 32), True),
        ("bfloat16", torch.bfloat16, (6, 128), (6, 64), True),
        ("3-D float32", torch.float32, (6, 4, 32), (6, 2, 32), True),
    ):
        cache = torch.cat([angles.cos(), angles.sin()], 1).half()
        query, key = draw.values(*query_shape, dtype=dtype), draw.values(*key_shape, dtype=dtype)
        yield Sample(
            (draw.integers(6, low=0, high=20, dtype=torch.int64), query, key, 32, cache, neox), name=name
        )
