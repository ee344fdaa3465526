"""Gives Inductor a plugin's device overrides, once Inductor is imported and only into a free slot."""

from __future__ import annotations

from collections.abc import Callable

from opreg_core.binding import _torch
from opreg_core.binding.lookup import load_target
from opreg_core.declarations import DeviceOverrides
from opreg_core.import_hooks import once_imported
from opreg_core.plugins import Plugin


def bind_device_overrides(plugin: Plugin, declared: DeviceOverrides) -> Callable[[], None]:
    """Returns the undo."""
    role = f"the {declared.device} device overrides from plugin {plugin}"
    ours = []

    def add() -> None:
        table = _torch.inductor_overrides()
        if declared.device not in table and (declared.when is None or load_target(declared.when, role)()):
            ours.append(load_target(declared.target, role)())
            table[declared.device] = ours[0]

    def undo() -> None:
        watch.stop()
        if ours and _torch.inductor_overrides().get(declared.device) is ours[0]:
            del _torch.inductor_overrides()[declared.device]

    watch = once_imported(_torch.INDUCTOR_CODEGEN, add)
    return undo
