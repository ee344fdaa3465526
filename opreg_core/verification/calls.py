"""Fresh copies of a sample on a device, with its strides and its shared memory kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_core._internal.binding.lookup import load_target
from opreg_core.catalogue import Entry
from opreg_core.declarations import Sample
from opreg_core.errors import PluginError
from opreg_core.targets import Target
from opreg_core.verification import _torch
from opreg_core.verification.devices import CPU, random_state, seeded, synchronize


class Buffer(NamedTuple):
    """One block of memory: a tensor over all of it in the sample, and the copy that a call gets."""

    original: Tensor
    copy: Tensor


class Argument(NamedTuple):
    """One tensor of a call. `name` is the schema's, and `label` is how a message names it."""

    name: str
    label: str
    tensor: Tensor
    original: Tensor
    buffer: Buffer
    formatted: bool


@dataclass
class Call:
    """The arguments of one call and, after `run`, its results and whether it drew random numbers."""

    entry: Entry
    device: torch.device
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    tensors: list[Argument] = field(default_factory=list)
    returned: Any = None
    drew: bool = False

    def run(self, function: Callable[..., Any]) -> Call:
        with seeded(self.device):
            before = random_state(self.device)
            self.returned = function(*self.args, **self.kwargs)
            self.drew = not all(map(torch.equal, before, random_state(self.device)))
        # A device reports a kernel's failure only when it is waited for.
        synchronize(self.device)
        return self

    @property
    def results(self) -> dict[str, Any]:
        return labelled_results(self.entry, self.returned)

    @property
    def effects(self) -> dict[str, Any]:
        """All that the caller can see afterwards."""
        return self.results | {argument.label: argument.tensor for argument in self.tensors}


def each_result(entry: Entry, returned: Any) -> list[Any]:
    count = len(entry.schema.results)
    return list(returned) if count > 1 and isinstance(returned, tuple | list) else [returned][:count]


def labelled_results(entry: Entry, returned: Any) -> dict[str, Any]:
    results = each_result(entry, returned)
    names = ["the result"] if len(results) == 1 else [f"result {place}" for place in range(len(results))]
    return {
        label: leaf for name, value in zip(names, results, strict=True) for label, leaf in _items(name, value)
    }


def prepare(entry: Entry, sample: Sample, device: torch.device) -> Call:
    call = Call(entry, device)
    given = {id(leaf): leaf for leaf in _torch.tree_leaves((list(sample.args), dict(sample.kwargs)))}
    sharers = Counter(_torch.storage_identity(leaf) for leaf in given.values() if isinstance(leaf, Tensor))
    buffers: dict[tuple[int, torch.device], Buffer] = {}
    copies: dict[tuple[int, torch.device], Tensor] = {}
    formats = _formats(entry, sample)

    def place(name: str, label: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [place(name, item_label, item) for item_label, item in _items(label, value)]
        if not isinstance(value, Tensor):
            return device if isinstance(value, torch.device) else value
        home = CPU if name in entry.op.host_args else device
        memory = _torch.storage_identity(value)
        alone = sharers[memory] == 1 and _fills_its_memory(value)
        if name in formats and not alone:
            raise PluginError(f"the sample gives {label} a format, so it must be contiguous and no view")
        if (memory, home) not in buffers:
            whole = value.detach() if alone else _flat(value)
            copy = copy_to(whole, home)
            buffers[memory, home] = Buffer(
                whole, _cast(copy, formats[name], label) if name in formats else copy
            )
        buffer = buffers[memory, home]
        if (id(value), home) not in copies:
            copies[id(value), home] = _view_like(value, buffer.copy)
        call.tensors.append(Argument(name, label, copies[id(value), home], value, buffer, name in formats))
        return copies[id(value), home]

    def place_argument(name: str, value: Any) -> Any:
        return place(name, f"argument {entry.public_name(name)}", value)

    # Arguments beyond the schema's are passed on, for torch to refuse.
    names = [slot.name for slot in entry.schema.arguments] + [""] * len(sample.args)
    call.args = tuple(map(place_argument, names, sample.args))
    call.kwargs = {name: place_argument(name, value) for name, value in sample.kwargs.items()}
    return call


def _formats(entry: Entry, sample: Sample) -> dict[str, Target]:
    """The sample's formats under the schema's names, for which users' names may stand."""
    names = {
        name: slot.name
        for slot in entry.schema.arguments
        if slot.type.startswith("Tensor")
        for name in (slot.name, entry.public_name(slot.name))
    }
    if unknown := [name for name in sample.formats if name not in names]:
        raise PluginError(f"the sample gives a format to {unknown[0]!r}, which is no tensor argument")
    return {names[name]: target for name, target in sample.formats.items()}


def _cast(tensor: Tensor, target: Target, label: str) -> Tensor:
    cast = load_target(target, f"the format of {label}")(tensor)
    kept = ("shape", "dtype", "device")
    if not (
        isinstance(cast, Tensor)
        and cast.is_contiguous()
        and all(getattr(cast, name) == getattr(tensor, name) for name in kept)
    ):
        raise PluginError(f"the format of {label} must return a tensor of the same shape, strides and dtype")
    return cast


def copy_to(tensor: Tensor, device: torch.device) -> Tensor:
    return plain(tensor).to(device, copy=True).view(tensor.dtype).detach()


def plain(tensor: Tensor) -> Tensor:
    """The tensor, as bytes if it has one of the narrow float dtypes that few of torch's kernels take."""
    tensor = tensor.detach()
    return tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.element_size() == 1 else tensor


def takes_gradient(tensor: Tensor) -> bool:
    return tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() > 1)


def memory_bytes(tensor: Tensor) -> Tensor:
    """A CPU tensor's whole storage, as a view."""
    return torch.empty(0, dtype=torch.uint8, device=CPU).set_(tensor.untyped_storage())


def _items(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        yield from ((f"{label}[{place}]", item) for place, item in enumerate(value))
    else:
        yield label, value


def _fills_its_memory(tensor: Tensor) -> bool:
    return (
        tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes() and not tensor.is_conj()
    )


def _flat(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=tensor.dtype, device=CPU).set_(tensor.untyped_storage())


def _view_like(tensor: Tensor, memory: Tensor) -> Tensor:
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    if (memory.shape, memory.stride(), 0) == layout and memory.dtype == tensor.dtype and not tensor.is_conj():
        return memory.detach()
    if memory.dtype != tensor.dtype:
        raw = memory.view(torch.uint8)
        memory = raw[: len(raw) - len(raw) % tensor.element_size()].view(tensor.dtype)
    view = memory.as_strided(*layout)
    return (view.conj() if tensor.is_conj() else view).detach()
