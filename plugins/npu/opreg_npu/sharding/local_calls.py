"""Runs an op on each rank's share of its DTensors, as its plan allows."""

from __future__ import annotations

from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from opreg_core import ArgumentError
from opreg_npu.sharding import _torch, plans
from opreg_npu.sharding.plans import Labels, Plan


def register(op: Any, plan: str) -> None:
    _torch.handle(op, partial(_run, op, getattr(plans, plan), _torch.defaults(op)))


def _run(op: Any, make_plan: Any, defaults: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(defaults, args, strict=False)) | kwargs
    mesh = next(value.device_mesh for value in given.values() if isinstance(value, DTensor))
    plan: Plan = make_plan(SimpleNamespace(**defaults | given))
    tensors = {
        name: _on_mesh(op, name, value, mesh)
        for name, value in given.items()
        if isinstance(value, Tensor) and (name not in plan.on_host or isinstance(value, DTensor))
    }
    sizes = _sizes(plan, tensors)
    split, shares = _chosen(plan, tensors, sizes, mesh)
    for name, tensor in tensors.items():
        placements = _placements(plan.arguments.get(name, ()), split, Replicate())
        given[name] = tensor.redistribute(mesh, placements).to_local()
    for name, label in plan.counts.items():
        given[name] //= shares[label] or 1

    def whole(place: int, local: Any) -> Any:
        if place in plan.numbers or place >= len(plan.results) or local is None:
            return plan.numbers.get(place, local)
        labels, shape = plan.results[place], list(local.shape)
        for dim, label in enumerate(labels or ()):
            if shares[label]:
                shape[dim] = shape[dim] * shares[label] if label in plan.units else sizes[label]
        placements = _placements(labels or (), split, Replicate() if labels is None else Partial())
        stride = _torch.contiguous_strides(shape)
        return DTensor.from_local(local, mesh, placements, shape=type(local.shape)(shape), stride=stride)

    results = op(**given)
    if isinstance(results, Tensor):
        return whole(0, results)
    return tuple(whole(place, local) for place, local in enumerate(results))


def _on_mesh(op: Any, name: str, tensor: Tensor, mesh: DeviceMesh) -> DTensor:
    if not isinstance(tensor, DTensor):
        _torch.expect_replicable(op, tensor, mesh)
        return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
    if tensor.device_mesh != mesh:
        raise ArgumentError(name, f"be on the mesh of the other arguments, {mesh}", tensor.device_mesh)
    return tensor


def _sizes(plan: Plan, tensors: dict[str, DTensor]) -> dict[Any, int]:
    """The size of each label. Empty if the tensors disagree: the op then judges them whole."""
    sizes: dict[Any, int] = {}
    for name, labels in plan.arguments.items():
        if name not in tensors:
            continue
        if len(labels) != tensors[name].dim():
            return {}
        for label, size in zip(labels, tensors[name].shape, strict=True):
            if label is not None and sizes.setdefault(label, size) != size and label not in plan.units:
                return {}
    return sizes


def _chosen(
    plan: Plan, tensors: dict[str, DTensor], sizes: dict[Any, int], mesh: DeviceMesh
) -> tuple[list[Any], Counter[Any]]:
    """The label that each dimension of the mesh splits, or None; and into how many shares each label falls."""
    split: list[Any] = [None] * mesh.ndim
    shares: Counter[Any] = Counter()
    for axis, ranks in enumerate(mesh.shape):
        for name, labels in plan.arguments.items():
            placement = tensors[name].placements[axis] if name in tensors and sizes else None
            if type(placement) is not Shard or (label := labels[placement.dim]) is None:
                continue
            count = (shares[label] or 1) * ranks
            if plan.units.get(label, 0) % count == 0:
                split[axis], shares[label] = label, count
                break
    return split, shares


def _placements(labels: Labels, split: list[Any], without: Placement) -> list[Placement]:
    return [
        Replicate() if label is None else Shard(labels.index(label)) if label in labels else without
        for label in split
    ]
