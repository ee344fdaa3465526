"""Sample calls of the rotary embeddings."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def _tables(draws: Draws, *shape: int, dtype: torch.dtype = torch.float16) -> tuple[Tensor, Tensor]:
    angles = draws.uniform(*shape, low=-3, high=3)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def npu_rotary_mul() -> Iterator[Sample]:
    draws = Draws()
    yield Sample((draws.normal(2, 3, 4, 64), *_tables(draws, 1, 3, 1, 64)), name="half")
    wide = draws.normal(2, 4, 3, 16, dtype=torch.float32), *_tables(draws, 2, 1, 3, 16, dtype=torch.float32)
    yield Sample((*(tensor.requires_grad_() for tensor in wide), "interleave"), name="interleave")
    matrix = torch.eye(64, dtype=torch.float16, device="cpu").roll(32, 1)
    x = draws.normal(2, 3, 4, 64).requires_grad_()
    yield Sample((x, *_tables(draws, 1, 3, 1, 64), "half", matrix), name="matrix")


def npu_rotary_mul_backward() -> Iterator[Sample]:
    draws = Draws()
    for mode, dtype in (("half", torch.float16), ("interleave", torch.float32)):
        grad, x = draws.normal(2, 3, 4, 64, dtype=dtype), draws.normal(2, 3, 4, 64, dtype=dtype)
        yield Sample((grad, x, *_tables(draws, 1, 3, 1, 64, dtype=dtype), mode), name=mode)


def npu_apply_rotary_pos_emb() -> Iterator[Sample]:
    draws = Draws()
    for layout, tokens, mode in (
        ("BSND", (2, 3), "half"),
        ("TND", (5,), "interleave"),
        ("SBND", (3, 2), "quarter"),
    ):
        query, key = draws.normal(*tokens, 4, 64), draws.normal(*tokens, 2, 64)
        yield Sample((query, key, *_tables(draws, *tokens, 1, 64), layout, mode), name=f"{layout}, {mode}")


def npu_interleave_rope() -> Iterator[Sample]:
    draws = Draws()
    for name, length in (("a row for each token", 3), ("one row for all", 1)):
        yield Sample((draws.normal(2, 4, 3, 64), *_tables(draws, 2, 1, length, 64)), name=name)


def npu_mrope() -> Iterator[Sample]:
    draws = Draws()
    for name, axes, options in (
        ("plain", (), {"rotary_mode": "interleave"}),
        ("sections", (3,), {"mrope_section": [8, 12, 12]}),
        ("interleaved sections", (3,), {"mrope_section": [8, 12, 12], "cache_mode": "interleave"}),
    ):
        positions = draws.integers(*axes, 5, low=0, high=12, dtype=torch.int64)
        cache = torch.cat(_tables(draws, 12, 32), 1)
        yield Sample((positions, draws.normal(5, 384), draws.normal(5, 192), cache, 96), options, name=name)
