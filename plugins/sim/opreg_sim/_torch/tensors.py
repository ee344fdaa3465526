"""Tensors and storages of the device, over memory that the host holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from opreg_sim._torch.dispatch import CPU_KEYS

_C: Any = torch._C

storage_over: Callable[[int, torch.device, int], UntypedStorage] = _C._construct_storage_from_data_pointer
set_conj: Callable[[Tensor, bool], None] = _C._set_conj
set_neg: Callable[[Tensor, bool], None] = _C._set_neg
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_restride: Callable[..., Tensor] = torch.ops.aten.as_strided.default._handle.redispatch_boxed
storage_use_count = torch._C._storage_Use_Count


def blank_device_tensor(dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.index:
        return _restride(CPU_KEYS, _template(dtype, device, torch.is_inference_mode_enabled()), (0,), (1,))
    tensor: Tensor = _C._acc.create_empty_tensor((0,), dtype)
    return tensor


@cache
def _template(dtype: torch.dtype, device: torch.device, is_inference: bool) -> Tensor:
    """Only a wrapper subclass can be made with another index. The CPU's view of one is a plain tensor."""

    class Wrapper(Tensor):
        __torch_dispatch__: Any = classmethod(lambda *call: NotImplemented)

    return _restride(
        CPU_KEYS, Tensor._make_wrapper_subclass(Wrapper, (0,), dtype=dtype, device=device), (0,), (1,)
    )


def lay_over(tensor: Tensor, storage: UntypedStorage, like: Tensor) -> None:
    """Make a device tensor a view of `storage` with the geometry of `like`. The CPU's kernel reads no data."""
    _set_storage(CPU_KEYS, tensor, storage, like.storage_offset(), like.shape, like.stride())


def move_storage(storage: UntypedStorage, address: int, size: int) -> None:
    # torch swaps only with an empty storage or one of the same size.
    for other in (storage_over(0, storage.device, 0), storage_over(address, storage.device, size)):
        _C.StorageBase._swap_data_ptr_(storage, other)


def storage_address(storage: UntypedStorage) -> int:
    """Where the C++ object is, not its data."""
    return int(storage._cdata)
