"""`torch.npu`: the devices, and which one is selected."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_sim.device import indices
from opreg_sim.standins import capture
from opreg_sim.state import current_chip, settings

__all__ = [
    "_initialized",
    "_is_in_bad_fork",
    "_lazy_call",
    "_lazy_init",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
    "get_autocast_dtype",
    "get_device_capability",
    "init",
    "is_autocast_enabled",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_device",
    "synchronize",
]

DeviceLike: TypeAlias = torch.device | str | int | None

# Activation checkpointing saves the random state only of a device that says so.
_initialized = True

is_autocast_enabled = partial(torch.is_autocast_enabled, "npu")
set_autocast_enabled = partial(torch.set_autocast_enabled, "npu")
get_autocast_dtype = partial(torch.get_autocast_dtype, "npu")
set_autocast_dtype = partial(torch.set_autocast_dtype, "npu")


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
    """autocast switches itself off, with a warning, for any other."""
    return (
        [torch.float16, torch.bfloat16] if is_bf16_supported() or not settings().limits else [torch.float16]
    )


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
