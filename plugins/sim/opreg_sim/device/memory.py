"""Zero-copy views between the device and the host.

A device storage owns nothing. It points into a host storage, which it keeps alive as an attribute.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, UntypedStorage

from opreg_ascend.chips import model_of
from opreg_sim import _torch, state
from opreg_sim.device.indices import DEVICES

CPU = torch.device("cpu")


class _Lease:
    """Calls the function in its slot when it is freed. A method in Python would swallow a Ctrl-C."""

    __slots__ = ("__del__",)
    __del__: Callable[[], None]


class Usage:
    """The bytes that live storages hold, and the most that they have held: since a reset, and ever."""

    def __init__(self) -> None:
        self.peak = self.highest = 0
        self._leased = 0
        self._returned: list[int] = []

    @property
    def current(self) -> int:
        returned = self._returned
        while True:
            # With no call between these lines, neither a signal nor another thread comes between them.
            if not returned:
                return self._leased
            self._leased -= returned[-1]
            del returned[-1]

    def lease(self, size: int) -> _Lease:
        """Count some bytes for as long as the result lives."""
        lease = _Lease()
        lease.__del__ = partial(self._returned.append, size)
        self._leased += size
        self.peak = max(self.current, self.peak)
        self.highest = max(self.peak, self.highest)
        return lease


usages = tuple(Usage() for _ in DEVICES)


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
    host = host_storage(storage)
    if host.data_ptr() != storage.data_ptr() or host.nbytes() != storage.nbytes():
        _torch.move_storage(storage, host.data_ptr(), host.nbytes())
        storage.__dict__.pop("lease", None)
        storage.__dict__["lease"] = usages[storage.device.index].lease(host.nbytes())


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
    storage.__dict__["anchor"] = tensor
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


def host_capacity() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
