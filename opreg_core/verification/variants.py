"""Further calls made from a sample: the same values in other layouts, and like values in other sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_core.declarations import Sample
from opreg_core.verification import _torch
from opreg_core.verification.calls import Call, plain
from opreg_core.verification.devices import CPU

# Past a tile of 256, and no multiple of a vector's width.
_LARGE = 261
_MOST_ELEMENTS = 1 << 17

Axes = frozenset[tuple[int, int]]


class Resizing(NamedTuple):
    """`axes`, as (a tensor's id, a dimension), go from the size `old` to the first of `choices` that works."""

    axes: Axes
    old: int
    choices: tuple[int, ...]


def tensors_of(sample: Sample) -> list[Tensor]:
    leaves = _torch.tree_leaves((list(sample.args), dict(sample.kwargs)))
    return list({id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}.values())


def substituted(
    sample: Sample, tensors: Mapping[int, Tensor], other: Callable[[Any], Any] = lambda value: value
) -> Sample:
    """`tensors` take the places of those with these ids, and `other` maps what is no tensor."""

    def swap(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [swap(item) for item in value]
        return tensors.get(id(value), value) if isinstance(value, Tensor) else other(value)

    kwargs = {name: swap(value) for name, value in sample.kwargs.items()}
    return replace(sample, args=swap(sample.args), kwargs=kwargs)


def is_index(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)


def unshared(call: Call) -> dict[str, Tensor]:
    """The sample's tensors that have their memory to themselves. The others' layout is part of the call."""
    arguments = {id(argument.original): argument for argument in reversed(call.tensors)}.values()
    sharers = Counter(_torch.storage_identity(argument.original) for argument in arguments)
    return {
        one.label: one.original
        for one in reversed(arguments)
        if sharers[_torch.storage_identity(one.original)] == 1
    }


def nudged(tensor: Tensor, by: Tensor) -> Tensor:
    return (tensor.detach() + by).to(tensor.dtype).requires_grad_(tensor.requires_grad)


def random_signs(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randint(2, tensor.shape, generator=generator, device=CPU, dtype=torch.float64) * 2 - 1


def _memory(source: Tensor, *shape: int) -> Tensor:
    # A kernel that ignores strides reads the gaps, where 0 is the least harmful index.
    return source.new_full(shape, 3 if source.is_floating_point() else 0)


def _transposed(source: Tensor) -> Tensor:
    return _memory(source, *source.shape[::-1]).permute(tuple(range(source.dim()))[::-1])


def _spread_out(source: Tensor) -> Tensor:
    return _memory(source, *source.shape, 2)[..., 1]


def _in_wider_rows(source: Tensor) -> Tensor:
    if not source.dim():
        return source.clone()
    return _memory(source, *source.shape[:-1], source.shape[-1] + 8)[..., :-8]


def _at_an_offset(source: Tensor) -> Tensor:
    return _memory(source, source.numel() + 8)[8:].view(source.shape)


LAYOUTS = {
    "transposed": _transposed,
    "with gaps between elements": _spread_out,
    "with gaps between rows": _in_wider_rows,
    "at a storage offset": _at_an_offset,
}


def laid_out(tensor: Tensor, layout: str) -> Tensor:
    source = plain(tensor)
    return LAYOUTS[layout](source).copy_(source).view(tensor.dtype)


def resizings(tensors: list[Tensor]) -> Iterator[Resizing]:
    """The most telling first. Equal sizes change together, and then in parts, as they may be equal by chance."""
    ranks = {id(tensor): tensor.dim() for tensor in tensors}
    by_size: dict[int, list[tuple[int, int]]] = {}
    for tensor in filter(Tensor.numel, tensors):
        for dim in reversed(range(tensor.dim())):
            by_size.setdefault(tensor.shape[dim], []).append((id(tensor), dim))

    def parts(size: int, axes: list[tuple[int, int]]) -> Iterator[Resizing]:
        groups = [[axis for axis in axes if axis[1] == 0]]
        groups += ([one for one in axes if ranks[one[0]] - one[1] == ranks[key] - dim] for key, dim in axes)
        # A lone 1 that changes would only be broadcast against the others.
        groups += [[axis] for axis in axes if size > 1]
        for group in dict.fromkeys(map(frozenset, groups)):
            if 0 < len(group) < len(axes):
                yield Resizing(group, size, (2 * size + 1, 3 * size))

    def together(choices: Callable[[int], tuple[int, ...]]) -> Iterator[Resizing]:
        for size, axes in by_size.items():
            yield Resizing(frozenset(axes), size, tuple(new for new in choices(size) if 0 < new != size))

    yield from together(lambda size: (2 * size + 1, 3 * size, size - 1, size // 2))
    yield from together(lambda size: (_LARGE, -(-_LARGE // size) * size) * (size < _LARGE))
    yield from together(lambda size: (1,))
    yield from together(lambda size: (size - 1, size // 2) * (size > 3))
    for row in zip_longest(*(parts(size, axes) for size, axes in by_size.items())):
        yield from filter(None, row)


def resized(sample: Sample, resizing: Resizing) -> Iterator[Sample]:
    """Each choice, first with the numbers among the arguments as they are, and then with them following."""
    leaves = _torch.tree_leaves((list(sample.args), dict(sample.kwargs)))
    for new in resizing.choices:
        changed = {
            id(tensor): _with_size(tensor, dims, new)
            for tensor in tensors_of(sample)
            if (dims := sorted(dim for key, dim in resizing.axes if key == id(tensor)))
        }
        tensors = {key: tensor for key, tensor in changed.items() if tensor is not None}
        if len(tensors) < len(changed):
            continue

        def follow(value: Any, new: int = new) -> Any:
            return new if type(value) is int and value == resizing.old else value

        yield substituted(sample, tensors)
        if any(follow(leaf) is not leaf for leaf in leaves):
            yield substituted(sample, tensors, follow)


def _with_size(tensor: Tensor, dims: list[int], new: int) -> Tensor | None:
    """The tensor cut short, or continued with values like its own. None if that makes no fair call."""
    old = tensor.shape[dims[0]]
    if new > old and tensor.numel() * (new / old) ** len(dims) > _MOST_ELEMENTS:
        return None
    source = result = plain(tensor)
    indexes = is_index(tensor) and bool(tensor.min() >= -1)
    # Where an index comes twice, providers may differ in which write wins.
    if new > old and indexes and tensor.unique().numel() == tensor.numel():
        return None
    for dim in dims:
        result = torch.cat([result] * -(-new // old), dim).narrow(dim, 0, new)
    if new > old and not (indexes or tensor.is_complex()):
        result = _without_repeats(result, source.flatten())
    return result.clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def _without_repeats(repeated: Tensor, values: Tensor) -> Tensor:
    """Repeats would hide a kernel that reads the wrong row. Masks and constants keep their pattern."""
    if values.double().unique().numel() <= 2:
        return repeated
    generator = torch.Generator().manual_seed(0)
    partners = values[torch.randint(len(values), repeated.shape, generator=generator, device=CPU)]
    if not values.is_floating_point():
        return partners
    shares = torch.rand(repeated.shape, generator=generator, device=CPU, dtype=torch.float64) / 2
    mixed = repeated.double().lerp(partners.double(), shares).to(repeated.dtype)
    return mixed.where(mixed.isfinite(), repeated)
