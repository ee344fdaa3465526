"""`torch.npu`: the devices, and settings that change nothing here."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_sim.device import indices
from opreg_sim.device.memory import host_capacity
from opreg_sim.rules import options
from opreg_sim.standins import capture
from opreg_sim.state import current_chip

__all__ = [
    "_initialized",
    "_is_in_bad_fork",
    "_lazy_call",
    "_lazy_init",
    "config",
    "conv",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
    "get_autocast_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_autocast_enabled",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_jit_compile_false",
    "matmul",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_compile_mode",
    "set_device",
    "set_option",
    "synchronize",
]

DeviceLike: TypeAlias = torch.device | str | int | None

# Activation checkpointing saves the random state only of a device that says so.
_initialized = True

config = SimpleNamespace(allow_internal_format=True)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=False)

is_autocast_enabled = partial(torch.is_autocast_enabled, "npu")
set_autocast_enabled = partial(torch.set_autocast_enabled, "npu")
get_autocast_dtype = partial(torch.get_autocast_dtype, "npu")
set_autocast_dtype = partial(torch.set_autocast_dtype, "npu")


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def require_device(device: DeviceLike) -> int:
    """Its index. None and negative indices mean the current device."""
    if device is None or (isinstance(device, int) and device < 0):
        return indices.current()
    named = torch.device("npu", device) if isinstance(device, int) else torch.device(device)
    if named.type != "npu":
        raise ArgumentError("device", "be an npu device", device)
    return indices.resolve(named).index


def is_available() -> bool:
    return indices.count() > 0


def is_initialized() -> bool:
    return True


is_jit_compile_false = is_initialized


def _is_in_bad_fork() -> bool:
    return False


def init() -> None:
    """The device needs no start."""


_lazy_init = init


def _lazy_call(cb: Callable[[], object]) -> None:
    cb()


def device_count() -> int:
    return indices.count()


def current_device() -> int:
    return indices.current()


def set_device(device: DeviceLike) -> None:
    indices.select(require_device(device))


class device:
    """Selects a device for a block. A negative index selects nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = device if isinstance(device, int) and device < 0 else require_device(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *error: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if indices.is_on_npu(obj) else -1)


def get_device_name(device_name: DeviceLike = None) -> str:
    require_device(device_name)
    return current_chip()


def get_device_properties(device_name: DeviceLike = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(device_name), host_capacity())


def get_device_capability(device: DeviceLike = None) -> tuple[int, ...] | None:
    """An npu has none. The vendor gives what the user has set for code that was written for CUDA."""
    found = re.fullmatch(r"(\d+)\.(\d+)", os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", "").strip())
    return tuple(map(int, found.groups())) if found else None


def synchronize(device: DeviceLike = None) -> None:
    require_device(device)
    capture.wait_for_device()


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return not current_chip().startswith("Ascend310P")


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def set_compile_mode(jit_compile: bool = False) -> None:
    options.chosen["jit_compile"] = bool(jit_compile)


def set_option(option: dict[str, Any]) -> None:
    """The options tune the vendor's compiler, which is not here."""


def _exchange_device(index: int) -> int:
    before = current_device()
    set_device(index)
    return before


ACCELERATOR_ANSWERS: dict[str, Callable[..., Any]] = {
    "exchangeDevice": _exchange_device,
    "getDeviceIndex": current_device,
    "maybeExchangeDevice": _exchange_device,
    "setDeviceIndex": set_device,
    "synchronizeDevice": synchronize,
}
