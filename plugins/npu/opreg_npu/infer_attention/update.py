"""Merging the results of attention over disjoint keys."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect, expect_choice, expect_device


def update_meta(
    lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int
) -> tuple[Tensor, Tensor | None]:
    expect_choice("update_type", update_type, (0, 1))
    if not lse or len(lse) != len(local_out):
        expected = f"have a tensor for each of the {len(local_out)} in local_out, and at least one"
        raise ArgumentError("lse", expected, len(lse))
    first = local_out[0]
    expect("local_out[0]", first, ("R", "D"), *FLOATS)
    for number, (own_lse, part) in enumerate(zip(lse, local_out, strict=True)):
        expect(f"lse[{number}]", own_lse, first.shape[:1], torch.float32)
        expect(f"local_out[{number}]", part, first.shape, first.dtype)
        expect_device(first.device, lse=own_lse, local_out=part)
    return first.new_empty(first.shape), lse[0].new_empty(lse[0].shape) if update_type else None


def update(
    lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int
) -> tuple[Tensor, Tensor | None]:
    out, _ = update_meta(lse, local_out, update_type)
    logs = torch.stack(tuple(lse))
    empty = logs.isinf()
    total = logs.masked_fill_(empty, -torch.inf).logsumexp(0)
    # An empty part counts for nothing, whatever its rows hold.
    shares = torch.stack(tuple(local_out)) * logs.softmax(0)[..., None]
    return out.copy_(shares.masked_fill_(empty[..., None], 0).sum(0)), total if update_type else None
