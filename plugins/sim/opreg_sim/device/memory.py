"""Zero-copy views between the device and the host.

A device storage owns nothing. It points into a host storage, which it keeps alive as an attribute.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf

import torch
from torch import Tensor, UntypedStorage

from opreg_ascend.chips import model_of
from opreg_sim import _torch, state
from opreg_sim.device.indices import DEVICES
from opreg_sim.report import journal
from opreg_sim.rules.memory import configured_fraction, run_out
from opreg_sim.settings import Settings

CPU = torch.device("cpu")
# The vendor pads each request, and rounds it up to whole grains.
_PADDING, _GRAIN = 32, 512


class _Lease:
    """Calls the function in its slot when it is freed. A method in Python would swallow a Ctrl-C."""

    __slots__ = ("__del__",)
    __del__: Callable[[], None]


class Usage:
    """One card's allocator: the bytes that live storages hold, and the most since a reset."""

    def __init__(self, index: int) -> None:
        self.peak = 0
        self._index = index
        self._leased = 0
        self._returned: list[int] = []
        self._chosen_fraction: float | None = None
        # A request that was refused beforehand, and is made all the same for a report.
        self._excused = 0
        # The rest follows from these settings.
        self._settings: Settings | None = None
        self._fraction, self._limit, self._slack = 1.0, inf, 0

    @property
    def current(self) -> int:
        returned = self._returned
        while True:
            # With no call between these lines, neither a signal nor another thread comes between them.
            if not returned:
                return self._leased
            self._leased -= returned[-1]
            del returned[-1]

    @property
    def fraction(self) -> float:
        self._block(0)
        return self._fraction

    @fraction.setter
    def fraction(self, share: float) -> None:
        self._chosen_fraction, self._settings = share, None

    def lease(self, size: int, *, is_new: bool = True) -> _Lease:
        """Count some bytes for as long as the result lives. Only new ones can be refused."""
        block = self._block(size)
        held = self.current + block
        if held > self._limit and is_new:
            self.require(size)
        lease = _Lease()
        lease.__del__ = partial(self._returned.append, block)
        self._leased += block
        if held > self.peak:
            self.peak = held
            if journal.is_open:
                journal.note_memory(state.current_chip(), self._index, capacity(), held)
        return lease

    def require(self, size: int, *, ahead: bool = False) -> None:
        """Refuse a request that does not fit. `ahead` means that its lease is still to come."""
        block = self._block(size)
        if self.current + block > self._limit and block:
            if block != self._excused:
                run_out(self._index, block, self.current, capacity(), self._fraction)
            self._excused = block if ahead else 0

    def _block(self, size: int) -> int:
        if state.current is not self._settings:
            self._configure(state.settings())
        return size and (size + self._slack) & -_GRAIN

    def _configure(self, settings: Settings) -> None:
        share = self._chosen_fraction
        if share is None:
            share = configured_fraction() if settings.limits else 1.0
        self._fraction, self._limit = share, int(capacity() * share) if settings.limits else inf
        self._slack = _GRAIN - 1 + (0 if settings.chip.startswith("Ascend950") else _PADDING)
        self._settings = settings


usages = tuple(map(Usage, range(len(DEVICES))))


def host_storage(storage: UntypedStorage) -> UntypedStorage:
    host: UntypedStorage | None = storage.__dict__.get("host")
    # A storage that torch made itself, such as a slice of another, only lends its memory.
    return _torch.storage_over(storage.data_ptr(), CPU, storage.nbytes()) if host is None else host


def device_storage(host: UntypedStorage, device: torch.device) -> UntypedStorage:
    size = host.nbytes()
    storage = _torch.storage_over(host.data_ptr(), device, size)
    attributes = storage.__dict__
    attributes["host"], attributes["lease"] = host, usages[device.index].lease(size)
    return storage


def follow_host(storage: UntypedStorage) -> None:
    """Resizing moves the host's memory, and would leave every view on the device dangling."""
    host, attributes, before = host_storage(storage), storage.__dict__, storage.nbytes()
    if host.data_ptr() == storage.data_ptr() and host.nbytes() == before:
        return
    grows = host.nbytes() > before
    if not grows:
        attributes.pop("lease", None)
    try:
        attributes["lease"] = usages[storage.device.index].lease(host.nbytes(), is_new=grows)
    except torch.OutOfMemoryError:
        host.resize_(before)
        raise
    finally:
        _torch.move_storage(storage, host.data_ptr(), host.nbytes())


def storage_shape(tensor: Tensor) -> torch.Size:
    """The shape that a tensor's storage was made for. Where that is unknown, or outgrown, the tensor's own."""
    storage = tensor.untyped_storage()
    first: Tensor = storage.__dict__.get("first", tensor)
    return first.shape if first.nbytes == storage.nbytes() else tensor.shape


def host_view(tensor: Tensor) -> Tensor:
    """A CPU tensor over the memory of a device tensor, with its geometry."""
    storage, dtype = tensor.untyped_storage(), tensor.dtype
    # Restriding a tensor is the cheapest way to make one, so a storage keeps one at hand.
    anchor: Tensor | None = storage.__dict__.get("anchor")
    if anchor is None or anchor.dtype is not dtype:
        anchor = torch.empty(0, dtype=dtype, device=CPU).set_(host_storage(storage), 0, (0,), (1,))
        storage.__dict__["anchor"] = anchor
    # A lazy module's Parameter refuses `shape`.
    view = anchor.as_strided(tensor.size(), tensor.stride(), tensor.storage_offset())
    return _with_signs_of(tensor, view) if tensor.is_neg() or tensor.is_conj() else view


def device_view(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """A device tensor over `storage`, with the geometry of a host tensor over the same memory."""
    view = _torch.blank_device_tensor(tensor.dtype, storage.device)
    _torch.lay_over(view, storage, tensor)
    if tensor.is_conj() or tensor.is_neg():
        return _with_signs_of(tensor, view)
    attributes = storage.__dict__
    attributes["anchor"] = tensor
    attributes.setdefault("first", tensor)
    return view


def _with_signs_of(source: Tensor, view: Tensor) -> Tensor:
    if source.is_conj():
        _torch.set_conj(view, True)
    if source.is_neg():
        _torch.set_neg(view, True)
    return view


def capacity() -> int:
    """The bytes of one simulated card."""
    settings = state.settings()
    return settings.memory or model_of(settings.chip).memory_mib * 2**20
