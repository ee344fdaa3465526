"""Sample calls of the gated delta rule."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices

_BF16 = torch.bfloat16


def _inputs(draws: Draws, lengths: list[int], gated: bool) -> tuple[list[Tensor], dict[str, Any]]:
    tokens = sum(lengths)
    query, key = (draws.normal(tokens, 2, 32, dtype=_BF16, scale=32**-0.5) for _ in range(2))
    return [query, key, draws.normal(tokens, 4, 16, dtype=_BF16)], {
        "beta": draws.uniform(tokens, 4, low=0, high=1, dtype=_BF16),
        "scale": 0.7,
        "actual_seq_lengths": indices(lengths),
        "g": draws.uniform(tokens, 4, low=-1, high=0) if gated else None,
    }


def recurrent() -> Iterator[Sample]:
    draws = Draws()
    for name, lengths, accepted in (
        ("decoding", [1, 1], None),
        ("speculative", [3, 1, 2], indices([2, 1, 2])),
    ):
        inputs, options = _inputs(draws, lengths, gated=True)
        options |= {
            "ssm_state_indices": draws.distinct(sum(lengths), below=8),
            "num_accepted_tokens": accepted,
        }
        yield Sample(
            (*inputs, draws.normal(8, 4, 16, 32, dtype=_BF16)), options, name=name, rtol=0.016, atol=0.01
        )


def chunked() -> Iterator[Sample]:
    draws = Draws()
    for name, lengths, gated in (("ragged", [70, 1, 9], True), ("without decay", [5], False)):
        inputs, options = _inputs(draws, lengths, gated)
        options["initial_state"] = draws.normal(len(lengths), 4, 16, 32, dtype=_BF16)
        yield Sample(inputs, options, name=name, rtol=0.016, atol=0.01)
