"""The Triton backend of the simulated device. It answers questions, and compiles and times nothing."""

from __future__ import annotations

from inspect import signature
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends import Backend, backends
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner

from opreg_ascend.chips import model_of
from opreg_sim.standins import runtime
from opreg_sim.state import current_chip


def _device_properties(device: Any = None) -> dict[str, int]:
    model = model_of(current_chip())
    return {"num_aicore": model.cube_cores, "num_vectorcore": model.vector_cores}


class _Driver:
    utils = SimpleNamespace(get_device_properties=_device_properties)

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> Any:
        return GPUTarget("npu", current_chip(), 0)

    def get_current_device(self) -> int:
        return runtime.current_device()

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", runtime.current_device())


def install() -> None:
    backends.clear()
    backends["ascend"] = Backend(SimpleNamespace(supports_target=lambda target: False), _Driver)
    triton.runtime.driver.set_active(_Driver())
    # Every config ties, so the first is taken.
    Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
    init = triton.Config.__init__
    known = signature(init).parameters

    def init_without_ascend_options(*args: Any, **options: Any) -> None:
        init(*args, **{name: value for name, value in options.items() if name in known})

    triton.Config.__init__ = init_without_ascend_options
