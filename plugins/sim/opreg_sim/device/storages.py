"""The device has no allocator in C++, so the storage methods that would reach for one go to the host."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import reduce_storage
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend

from opreg_sim.device.indices import is_on_npu, resolve
from opreg_sim.device.memory import CPU, device_storage, follow_host, host_storage, usages

_construct = UntypedStorage.__new__
_new = UntypedStorage.new
_resize = UntypedStorage.resize_


def patch() -> None:
    methods = {"__new__": staticmethod(_construct_anywhere), "new": _new_like, "resize_": _resize_anywhere}
    for name, method in methods.items():
        setattr(UntypedStorage, name, method)
    generate_methods_for_privateuse1_backend(
        for_tensor=False, for_module=False, for_packed_sequence=False, for_storage=True
    )
    ForkingPickler.register(UntypedStorage, _share_anywhere)


def _construct_anywhere(cls: type[UntypedStorage], /, *args: Any, **kwargs: Any) -> UntypedStorage:
    device = kwargs.get("device")
    if device is not None and torch.device(device).type == "npu":
        place = resolve(torch.device(device))
        if args and type(args[0]) is int:
            usages[place.index].require(args[0], ahead=True)
        return device_storage(_construct(UntypedStorage, *args, **kwargs | {"device": CPU}), place)
    return _construct(cls, *args, **kwargs)


def _new_like(storage: UntypedStorage) -> Any:
    return UntypedStorage(device=storage.device) if is_on_npu(storage) else _new(storage)


def _resize_anywhere(storage: UntypedStorage, size: int) -> Any:
    if not is_on_npu(storage):
        return _resize(storage, size)
    if size > storage.nbytes():
        usages[storage.device.index].require(size, ahead=True)
    _resize(host_storage(storage), size)
    follow_host(storage)
    return storage


def _share_anywhere(storage: UntypedStorage) -> Any:
    """Another process gets the same memory, as it would on a device."""
    if not is_on_npu(storage):
        return reduce_storage(storage)
    recipe = reduce_storage(host_storage(storage))
    follow_host(storage)
    return _rebuild_shared, (*recipe, storage.device)


def _rebuild_shared(
    rebuild: Callable[..., UntypedStorage], arguments: tuple[Any, ...], device: torch.device
) -> UntypedStorage:
    return device_storage(rebuild(*arguments), resolve(device))
