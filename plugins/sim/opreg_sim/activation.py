"""Switches the simulator on. torch is imported only then."""

from __future__ import annotations

import os
import sys
import threading
from importlib import import_module

from opreg_ascend.chips import DEFAULT_CHIP
from opreg_core import ensure_registered
from opreg_sim.errors import SimulatorError
from opreg_sim.settings import Settings, chip_name

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
# How `opreg simulate` tells its processes what to simulate.
CHIP_VARIABLE = "OPREG_SIM_CHIP"
LIMITS_VARIABLE = "OPREG_SIM_LIMITS"

_lock = threading.RLock()
_settings: Settings | None = None


def enable(chip: str | None = None, *, limits: bool | None = None) -> None:
    """Give this process a simulated `npu` device, and stand-ins for `torch_npu`, `acl` and `torch_catlass`.

    chip: a model such as "Ascend910B4" (the default), or a family: "910B", "910_93", "310P" or "950".
    limits: whether to refuse calls that the chip would refuse. By default they are refused.

    The device stays for the life of the process. A later call changes only the settings that it names.
    """
    global _settings
    name = None if chip is None else chip_name(chip)
    # Under `opreg simulate`, this import itself enables the device, with the launcher's settings.
    _import_torch_alone()
    with _lock:
        before = _settings or Settings(DEFAULT_CHIP, limits=True)
        wanted = Settings(name or before.chip, before.limits if limits is None else limits)
        if _settings is None:
            _require_recent_torch()
            from opreg_sim import device, provider, standins

            device.require_free_slot()
            ensure_registered()
            _settings = wanted
            device.install(standins.device_module())
            standins.install()
            provider.install()
        _settings = wanted


def enable_as_launched() -> None:
    enable(os.environ.get(CHIP_VARIABLE), limits=os.environ.get(LIMITS_VARIABLE) != "0")


def is_enabled() -> bool:
    """Whether this process has the simulated device."""
    if _settings is None and os.environ.get(CHIP_VARIABLE):
        # Under `opreg simulate` the device comes with torch.
        _import_torch_alone()
    return _settings is not None


def current_chip() -> str:
    """The name of the simulated chip."""
    return settings().chip


def settings() -> Settings:
    if _settings is None and not is_enabled():
        raise SimulatorError("The simulator is off. Call opreg_sim.enable(), or run under `opreg simulate`.")
    assert _settings is not None
    return _settings


def _require_recent_torch() -> None:
    from packaging.version import Version

    installed = str(sys.modules["torch"].__version__)
    if Version(installed).release < (2, 13):
        raise SimulatorError(
            f"The simulator needs torch 2.13 or newer for a device written in Python; this is torch {installed}."
        )


def _import_torch_alone() -> None:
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
