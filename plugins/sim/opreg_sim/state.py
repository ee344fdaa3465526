"""Whether the simulator is on, and what it simulates. Every other module may import this one."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from opreg_sim.errors import SimulatorError
from opreg_sim.settings import Settings

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
# How `opreg simulate` tells its processes what to simulate.
CHIP_VARIABLE = "OPREG_SIM_CHIP"
LIMITS_VARIABLE = "OPREG_SIM_LIMITS"
DEVICES_VARIABLE = "OPREG_SIM_DEVICES"
MEMORY_VARIABLE = "OPREG_SIM_MEMORY"
STAND_INS_VARIABLE = "OPREG_SIM_STAND_INS"

current: Settings | None = None


def is_enabled() -> bool:
    """Whether this process has the simulated device."""
    if current is None and os.environ.get(CHIP_VARIABLE):
        # Under `opreg simulate` the device comes with torch.
        import_torch_alone()
    return current is not None


def current_chip() -> str:
    """The name of the simulated chip."""
    return settings().chip


def settings() -> Settings:
    if current is None and not is_enabled():
        raise SimulatorError("The simulator is off. Call opreg_sim.enable(), or run under `opreg simulate`.")
    assert current is not None
    return current


def import_torch_alone() -> None:
    """torch would import an installed torch_npu, which takes the only slot for a further device."""
    if "torch" in sys.modules:
        return
    before = os.environ.get(AUTOLOAD)
    os.environ[AUTOLOAD] = "0"
    try:
        import_module("torch")
    finally:
        if before is None:
            del os.environ[AUTOLOAD]
        else:
            os.environ[AUTOLOAD] = before
