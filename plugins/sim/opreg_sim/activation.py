"""Switches the simulator on. torch is imported only then."""

from __future__ import annotations

import os
import sys
import threading

from opreg_ascend.chips import DEFAULT_CHIP
from opreg_core import ensure_registered
from opreg_sim import state
from opreg_sim.errors import SimulatorError
from opreg_sim.report import journal
from opreg_sim.settings import Settings, chip_name, device_total, memory_size

_lock = threading.RLock()


def enable(
    chip: str | None = None,
    *,
    limits: bool | None = None,
    devices: int | None = None,
    memory: int | str | None = None,
) -> None:
    """Give this process a simulated `npu` device, and stand-ins for the vendor's Python packages.

    chip: a model such as "Ascend910B4" (the default), or a family: "910B", "910_93", "310P" or "950".
    limits: whether to refuse calls that the chip would refuse. By default they are refused.
    devices: how many there are. By default one, or as many as ASCEND_RT_VISIBLE_DEVICES names.
    memory: each device's, in bytes or as text such as "8GiB". By default the chip's own.

    The device stays for the life of the process. A later call changes only the settings that it names.
    """
    name = None if chip is None else chip_name(chip)
    total = None if devices is None else device_total(devices)
    size = None if memory is None else memory_size(memory)
    # Under `opreg simulate`, this import itself enables the device, with the launcher's settings.
    state.import_torch_alone()
    with _lock:
        before = state.current or Settings(DEFAULT_CHIP, limits=True)
        wanted = Settings(
            name or before.chip,
            before.limits if limits is None else limits,
            total or before.devices,
            size or before.memory,
        )
        if state.current is None:
            _require_recent_torch()
            from opreg_sim import device, provider, standins, triton_adapter
            from opreg_sim.rules import capture_hooks

            device.require_free_slot()
            ensure_registered()
            state.current = wanted
            device.install(standins.device_module())
            standins.install()
            provider.install()
            capture_hooks.install()
            triton_adapter.install()
        state.current = wanted
        journal.note_settings(wanted.limits)


def enable_as_launched() -> None:
    chip, devices = os.environ.get(state.CHIP_VARIABLE), os.environ.get(state.DEVICES_VARIABLE)
    enable(
        chip,
        limits=os.environ.get(state.LIMITS_VARIABLE) != "0",
        devices=int(devices) if devices else None,
        memory=os.environ.get(state.MEMORY_VARIABLE) or None,
    )


def _require_recent_torch() -> None:
    from packaging.version import Version

    installed = str(sys.modules["torch"].__version__)
    if Version(installed).release < (2, 13):
        raise SimulatorError(
            f"The simulator needs torch 2.13 or newer for a device written in Python; this is torch {installed}."
        )
