"""Zero-copy views between the device and the host.

A device storage owns nothing. It points into a host storage, which it keeps alive as an attribute.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage

from opreg_sim import _torch
from opreg_sim.errors import NotSimulatedError, not_simulated

CPU = torch.device("cpu")
# The slot, since its name "npu" may not be registered yet.
NPU = torch.device("privateuseone", 0)


@dataclass
class Usage:
    """The bytes that live storages hold, and the most that they have held."""

    current: int = 0
    peak: int = 0


usage = Usage()


class _Lease:
    """Counts a storage's bytes for as long as the storage holds on to it."""

    __slots__ = ("_size", "_usage")

    def __init__(self, size: int) -> None:
        self._size, self._usage = size, usage
        usage.current += size
        if usage.current > usage.peak:
            usage.peak = usage.current

    @_torch.hide_from_dynamo
    def __del__(self) -> None:
        self._usage.current -= self._size


def is_npu(device: torch.device) -> bool:
    """Whether a device is the simulated one. A further npu raises."""
    if device.type != "npu":
        return False
    if device.index:
        raise NotSimulatedError(f"{not_simulated(f'The device {device}')}, which has npu:0 only.")
    return True


def host_storage(storage: UntypedStorage) -> UntypedStorage:
    host: UntypedStorage | None = storage.__dict__.get("host")
    # A storage that torch made itself, such as a slice of another, only lends its memory.
    return _torch.storage_over(storage.data_ptr(), CPU, storage.nbytes()) if host is None else host


def device_storage(host: UntypedStorage) -> UntypedStorage:
    size = host.nbytes()
    storage = _torch.storage_over(host.data_ptr(), NPU, size)
    storage.__dict__.update(host=host, lease=_Lease(size))
    return storage


def follow_host(storage: UntypedStorage) -> None:
    """Resizing moves the host's memory, and would leave every view on the device dangling."""
    host = host_storage(storage)
    if host.data_ptr() != storage.data_ptr() or host.nbytes() != storage.nbytes():
        _torch.move_storage(storage, host.data_ptr(), host.nbytes())
        storage.__dict__.pop("lease", None)
        storage.__dict__["lease"] = _Lease(host.nbytes())


def host_view(tensor: Tensor, host: UntypedStorage | None = None) -> Tensor:
    """A CPU tensor with the geometry of `tensor`, over its own memory or over `host`."""
    if host is None:
        host = host_storage(tensor.untyped_storage())
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())
    return _with_signs_of(tensor, view)


def device_view(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """A device tensor over `storage`, with the geometry of `tensor`."""
    view = _torch.blank_device_tensor(tensor.dtype)
    _torch.lay_over(view, storage, tensor)
    return _with_signs_of(tensor, view)


def _with_signs_of(source: Tensor, view: Tensor) -> Tensor:
    if source.is_conj():
        _torch.set_conj(view, True)
    if source.is_neg():
        _torch.set_neg(view, True)
    return view


def host_capacity() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
