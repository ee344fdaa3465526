"""Gives a call its errors and blank results of the right layout, whatever values its tensors hold.

torch's own ops run on zeros, since their metas lack some of the kernels' checks and choose other strides.
A model repeats its shapes, so each such run is remembered.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_ascend.formats import HOST_TAG
from opreg_core import ArgumentError
from opreg_sim import _torch
from opreg_sim.device.memory import CPU
from opreg_sim.device.plans import Function, Plan

# Neither zeros nor ones suit these: their values must add up to a size, or be positive definite.
_DEMANDING = ("aten::repeat_interleave", "aten::segment_reduce", "aten::_segment_reduce", "aten::cholesky")
_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
# From this size on, zeros are pages that the system has not handed out yet.
_MAPPED_BYTES = 1 << 20


class Layout(NamedTuple):
    """A tensor without its values. `place` tells which of a call's tensors it is, if any."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    format: int | None
    place: int | None

    @staticmethod
    def of(tensor: Tensor, place: int | None = None) -> Layout:
        tag = vars(tensor.untyped_storage()).get(HOST_TAG)
        return Layout(tensor.shape, tensor.stride(), tensor.dtype, tag, place)

    def empty(self, device: torch.device | str = CPU) -> Tensor:
        return self._tagged(torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device))

    def zeros(self) -> Tensor:
        tensor = self.empty()
        tensor.untyped_storage().fill_(0)  # type: ignore[attr-defined]
        return tensor

    def lazy_zeros(self) -> Tensor:
        """Costs nothing for a cache of which an op touches a few rows. It cannot be resized."""
        size = self.empty("meta").untyped_storage().nbytes()
        if size < _MAPPED_BYTES:
            return self.zeros()
        pages = torch.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype=self.dtype)
        return self._tagged(pages.as_strided(self.shape, self.strides))

    def ones(self) -> Tensor:
        return self.zeros().fill_(1)

    def _tagged(self, tensor: Tensor) -> Tensor:
        if self.format is not None:
            vars(tensor.untyped_storage())[HOST_TAG] = self.format
        return tensor


@dataclass(frozen=True, eq=False)
class _Opaque:
    """A value that equals no other, so that its call is not taken for an earlier one."""

    value: Any


def rehearse(plan: Plan, /, *args: Any, **kwargs: Any) -> Any:
    if plan.rehearse is not None:
        return plan.rehearse(*args, **kwargs)
    if not plan.name.startswith("aten::"):
        return _on_own_values(plan, args, kwargs)
    return _on_neutral_values(plan, args, kwargs)


def by_meta(meta: Function, plan: Plan, /, *args: Any, **kwargs: Any) -> Any:
    """For a registry op, whose meta makes all of the kernel's checks that need no values."""
    try:
        return _on_stand_ins(meta, Layout.lazy_zeros, args, kwargs)
    except ArgumentError:
        raise
    except Exception:
        # The op has no meta, or only values can tell the size of a result.
        return _on_own_values(plan, args, kwargs)


def has_mask(indices: list[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)


def _on_own_values(plan: Plan, args: Any, kwargs: Any) -> Any:
    arguments = dict(zip(plan.names, args, strict=False)) | kwargs
    written = _torch.tree_leaves([arguments.get(name) for name in plan.written])

    def lend(tensor: Tensor) -> Tensor:
        return Layout.of(tensor).empty().copy_(tensor) if any(tensor is one for one in written) else tensor

    with suppress(Exception):
        tensors: list[Tensor] = []
        call = _frozen((args, tuple(kwargs.items())), tensors)
        return _results(_outline(plan.compute, call, lambda layout: lend(tensors[layout.place])), tensors)
    return _on_neutral_values(plan, args, kwargs)


def _on_neutral_values(plan: Plan, args: Any, kwargs: Any) -> Any:
    with suppress(Exception):
        return _on_stand_ins(plan.compute, Layout.lazy_zeros, args, kwargs)
    if plan.name.startswith(_DEMANDING) or (plan.name == "aten::_index_put_impl_" and has_mask(args[1])):
        return _on_stand_ins(plan.compute, _on_meta, args, kwargs)
    with suppress(Exception):
        # As divisors, probabilities and pivots.
        return _on_stand_ins(plan.compute, Layout.ones, args, kwargs)
    return _on_stand_ins(plan.compute, Layout.zeros, args, kwargs)


_on_meta = partial(Layout.empty, device="meta")


def _on_stand_ins(function: Function, make: Callable[[Layout], Tensor], args: Any, kwargs: Any) -> Any:
    tensors: list[Tensor] = []
    call = _frozen((args, tuple(kwargs.items())), tensors)
    return _results(_known_outline(function, call, make, torch.get_default_dtype()), tensors)


@lru_cache(maxsize=4096)
def _known_outline(function: Function, call: Any, make: Any, default_dtype: torch.dtype) -> Any:
    return _outline(function, call, make)


def _outline(function: Function, call: Any, make: Callable[[Any], Tensor]) -> tuple[Any, list[Layout]]:
    """A call's frozen results, and the new layouts of the arguments that it resizes."""
    made: dict[int, tuple[Layout, Tensor]] = {}

    def stand_in(layout: Any) -> Tensor:
        if layout.place not in made:
            made[layout.place] = layout, make(layout)
        return made[layout.place][1]

    args, keywords = _thawed(call, stand_in)
    results = function(*args, **dict(keywords))
    resized = [Layout.of(one, place) for place, (old, one) in made.items() if one.shape != old.shape]
    return _frozen(results, [tensor for _, tensor in made.values()]), resized


def _results(outline: tuple[Any, list[Any]], tensors: list[Tensor]) -> Any:
    results, resized = outline
    for layout in resized:
        tensors[layout.place].resize_(layout.shape).as_strided_(layout.shape, layout.strides)

    def tensor_for(layout: Any) -> Tensor:
        if layout.place == len(tensors):
            tensors.append(layout.zeros())
        found: Tensor = tensors[layout.place]
        return found

    return _thawed(results, tensor_for)


def _frozen(value: Any, tensors: list[Tensor]) -> Any:
    """A hashable form, in which 1 differs from 1.0. It adds the tensors that it meets to the list."""
    kind = type(value)
    if kind in _PLAIN or kind is torch.device:
        return kind, value
    if isinstance(value, list | tuple):
        return list if kind is list else tuple, tuple(_frozen(item, tensors) for item in value)
    if isinstance(value, Tensor) and value.layout is torch.strided:
        place = next((place for place, known in enumerate(tensors) if known is value), len(tensors))
        tensors[place : place + 1] = [value]
        return Tensor, Layout.of(value, place)
    return (torch.Generator, None) if isinstance(value, torch.Generator) else (_Opaque, _Opaque(value))


def _thawed(frozen: Any, tensor_for: Callable[[Layout], Tensor]) -> Any:
    kind, value = frozen
    if kind is list or kind is tuple:
        return kind(_thawed(item, tensor_for) for item in value)
    if kind is Tensor:
        return tensor_for(value)
    if kind is torch.Generator:
        return torch.Generator()
    return value.value if kind is _Opaque else value
