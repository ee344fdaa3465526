"""The checks that both forms of the gated delta rule share."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_device
from opreg_core.maths.groups import group_edges


def check(call: Any, *also_needed: str) -> Tensor:
    """Check what both ops take, and allocate `out`."""
    for name in ("scale", "beta", "actual_seq_lengths", *also_needed):
        if getattr(call, name) is None:
            raise ArgumentError(name, "be given", f"None: {name} cannot be empty")
    expect("query", call.query, ("T", "Nk", "Dk"), *FLOATS)
    expect("key", call.key, call.query.shape, *FLOATS)
    tokens, key_heads, _ = call.query.shape
    value: Tensor = call.value
    expect("value", value, (tokens, "Nv", "Dv"), *FLOATS)
    if key_heads == 0 or value.shape[1] % key_heads != 0:
        raise ArgumentError(
            "value", f"have a multiple of the {key_heads} heads of key", f"shape {list(value.shape)}"
        )
    expect("beta", call.beta, value.shape[:2], *FLOATS)
    if call.g is not None:
        expect("g", call.g, value.shape[:2], *FLOATS)
    expect("actual_seq_lengths", call.actual_seq_lengths, ("B",), *INDICES)
    expect_device(value.device, **{name: one for name, one in vars(call).items() if isinstance(one, Tensor)})
    return value.new_empty(value.shape, dtype=torch.bfloat16)


def state_shape(call: Any) -> tuple[int, int, int]:
    return call.value.shape[1], call.value.shape[2], call.key.shape[2]


def sequences(call: Any, out: Tensor) -> list[tuple[int, int, int]]:
    """The (length, first token, number) of each sequence that has tokens, longest first.

    The rows of `out` that are in no sequence become zeros.
    """
    edges = group_edges("actual_seq_lengths", call.actual_seq_lengths, len(out), "T")
    out[edges[-1] :] = 0
    found = [(edges[number + 1] - first, first, number) for number, first in enumerate(edges[:-1])]
    return sorted((one for one in found if one[0]), reverse=True)
