"""`torch.npu.FloatTensor` and its kin, for construction, `isinstance` and `Tensor.type`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_sim.device.indices import is_on_npu
from opreg_sim.standins.runtime import DeviceLike, require_device

_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
__all__ = [f"{kind}Tensor" for kind in _KINDS]


class _TensorType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_npu = True
    is_sparse = False

    def __call__(cls, *args: Any, device: DeviceLike = None) -> Tensor:
        if len(args) == 1 and isinstance(source := args[0], Tensor):
            if not isinstance(source, cls):
                raise TypeError(f"{cls.__name__} takes a tensor of its own type, got {source.type()}.")
            return source[...]
        on_host: Tensor = getattr(torch, cls.__qualname__)(*args)
        return on_host.to(torch.device("npu", require_device(device)))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and is_on_npu(instance) and instance.dtype == cls.dtype


def _tensor_type(name: str) -> type:
    members = {"__module__": "torch.npu", "__qualname__": name, "dtype": getattr(torch, name).dtype}
    # `Tensor.type` reads the device and the dtype from a class's name.
    return _TensorType(f"torch.npu.{name}", (), members)


globals().update({name: _tensor_type(name) for name in __all__})
