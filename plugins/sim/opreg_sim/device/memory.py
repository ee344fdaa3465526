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
_SPELLINGS = (NPU, torch.device("privateuseone"))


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
    if device in _SPELLINGS:
        return True
    if device.type == "npu":
        raise NotSimulatedError(f"{not_simulated(f'The device {device}')}, which has npu:0 only.")
    return False


def host_storage(storage: UntypedStorage) -> UntypedStorage:
    host: UntypedStorage | None = storage.__dict__.get("host")
    # A storage that torch made itself, such as a slice of another, only lends its memory.
    return _torch.storage_over(storage.data_ptr(), CPU, storage.nbytes()) if host is None else host


def device_storage(host: UntypedStorage) -> UntypedStorage:
    size = host.nbytes()
    storage = _torch.storage_over(host.data_ptr(), NPU, size)
    attributes = storage.__dict__
    attributes["host"], attributes["lease"] = host, _Lease(size)
    return storage


def follow_host(storage: UntypedStorage) -> None:
    """Resizing moves the host's memory, and would leave every view on the device dangling."""
    host = host_storage(storage)
    if host.data_ptr() != storage.data_ptr() or host.nbytes() != storage.nbytes():
        _torch.move_storage(storage, host.data_ptr(), host.nbytes())
        storage.__dict__.pop("lease", None)
        storage.__dict__["lease"] = _Lease(host.nbytes())


def host_view(tensor: Tensor) -> Tensor:
    """A CPU tensor over the memory of a device tensor, with its geometry."""
    storage, dtype = tensor.untyped_storage(), tensor.dtype
    # Restriding a tensor is the cheapest way to make one, so a storage keeps one at hand.
    anchor: Tensor | None = storage.__dict__.get("anchor")
    if anchor is None or anchor.dtype is not dtype:
        anchor = torch.empty(0, dtype=dtype, device=CPU).set_(host_storage(storage), 0, (0,), (1,))
        storage.__dict__["anchor"] = anchor
    view = anchor.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return _with_signs_of(tensor, view) if tensor.is_neg() or tensor.is_conj() else view


def device_view(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """A device tensor over `storage`, with the geometry of a host tensor over the same memory."""
    view = _torch.blank_device_tensor(tensor.dtype)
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


def host_capacity() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
