"""Choosing experts. Stable sorts stand in for `topk`, because the lower index must win a tie."""

from __future__ import annotations

import torch
from torch import Tensor


def top_indices(scores: Tensor, k: int) -> Tensor:
    """Where the `k` largest scores of each row are, the largest first."""
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :k]


def dropped_groups(groups: Tensor, kept: int, n: int) -> Tensor:
    """For scores `[T, G, size]`, True `[T, G, 1]` at all but the `kept` groups whose `n` best sum highest."""
    merits = groups.amax(2) if n <= 1 else groups.float().topk(n).values.sum(2)
    return (
        torch.ones_like(merits, dtype=torch.bool).scatter_(1, top_indices(merits, kept), False).unsqueeze(2)
    )


def keep_best_groups_(scores: Tensor, group_num: int, kept: int, n: int, fill: float = 0) -> Tensor:
    """Split each row of `[T, E]` into `group_num` groups, and overwrite the dropped ones with `fill`."""
    if kept < group_num:
        groups = scores.unflatten(1, (group_num, scores.shape[1] // group_num))
        groups.masked_fill_(dropped_groups(groups, kept, n), fill)
    return scores
