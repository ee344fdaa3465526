"""`torch_npu.testing.common_utils`: what tests use to choose a chip and to make inputs."""

from __future__ import annotations

import os
import re
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from opreg_sim.standins.formats import npu_format_cast
from opreg_sim.standins.properties import CANN_VERSION
from opreg_sim.standins.runtime import set_device
from opreg_sim.state import current_chip

__all__ = [
    "SkipIfNotGteCANNVersion",
    "SupportedDevices",
    "create_common_tensor",
    "freeze_rng_state",
    "get_npu_device",
    "set_npu_device",
]

_ANY_FORMAT = -1
_CANN_VERSION = tuple(map(int, CANN_VERSION.split(".")))


class SkipIfNotGteCANNVersion:
    """Skips a test that needs a CANN newer than the one that the simulator follows."""

    def __init__(self, base_version: str, module: str = "CANN") -> None:
        self.base_version = base_version

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        # A candidate, such as 9.1.RC1, comes before its release.
        needed = tuple(map(int, re.findall(r"\d+", re.split("[A-Za-z]", self.base_version)[0])))
        return unittest.skipIf(needed > _CANN_VERSION, f"This test needs CANN {self.base_version}.")(fn)


class SupportedDevices:
    """Skips a test unless the chip's name starts with one of these."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.supported_devices = supported_devices

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        names = self.supported_devices

        @wraps(test)
        def run_or_skip(*args: Any, **kwargs: Any) -> Any:
            if not current_chip().startswith(names if isinstance(names, str) else tuple(names)):
                raise unittest.SkipTest(
                    f"This test is for {names}, and the simulated chip is {current_chip()}."
                )
            return test(*args, **kwargs)

        return run_or_skip


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', 0)}"


def set_npu_device() -> str:
    set_device(get_npu_device())
    return get_npu_device()


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[Tensor, Tensor]:
    """The same uniform values on the CPU and the npu. `item` is a NumPy dtype, a format and a shape."""
    dtype, acl_format, shape = item[:3]
    host = torch.from_numpy(import_module("numpy").random.uniform(minValue, maxValue, shape).astype(dtype))
    moved = host.to(device or get_npu_device())
    return host, moved if acl_format == _ANY_FORMAT else npu_format_cast(moved, acl_format)


@contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        yield
