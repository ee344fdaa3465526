"""Whether a graph's inputs overlap. Dynamo has no guard for it, so a graph that writes asks at each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor

from opreg_torchair import _torch


def are_entangled(inputs: Sequence[Any]) -> bool:
    """Whether two inputs may overlap, or view one storage as two dtypes, to which AOTAutograd cannot write."""
    return _entangled(list(filter(_torch.has_storage, inputs)))


def unless_entangled(
    compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any]
) -> Callable[..., Any]:
    """`compiled` was traced on inputs that lie apart, and is right only for such."""
    places = [place for place, value in enumerate(inputs) if _torch.has_storage(value)]

    def run(*args: Any) -> Any:
        return (eager if _entangled([args[place] for place in places]) else compiled)(*args)

    return run if len(places) > 1 else compiled


def _entangled(tensors: Sequence[Tensor]) -> bool:
    storages = list(map(_torch.storage_id, tensors))
    if len(set(storages)) == len(storages):
        return False
    sharing = defaultdict(list)
    for storage, tensor in zip(storages, tensors, strict=True):
        sharing[storage].append(tensor)
    return any(len(views) > 1 and not _lie_apart(views) for views in sharing.values())


def _lie_apart(views: Sequence[Tensor]) -> bool:
    if len({view.dtype for view in views}) > 1:
        return False
    return all(end <= start for (_, end), (start, _) in pairwise(sorted(map(_span, views))))


def _span(view: Tensor) -> tuple[int, int]:
    start = int(view.storage_offset())
    if view.is_contiguous():
        return start, start + view.numel()
    return start, start + 1 + sum(
        (size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True)
    )
