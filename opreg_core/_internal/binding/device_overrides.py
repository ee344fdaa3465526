"""Gives Inductor a plugin's device overrides, once Inductor is imported and only into a free slot."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.plugins import Plugin
from opreg_core.declarations import DeviceOverrides
from opreg_core.errors import OpregWarning, PluginError, chain_text
from opreg_core.import_hooks import Watch, is_importing, once_imported
from opreg_core.settings import is_strict


def bind_device_overrides(plugin: Plugin, declared: DeviceOverrides) -> Callable[[], None]:
    """Returns the undo."""
    role = f"the {declared.device} device overrides from plugin {plugin}"
    ours = []
    watches: list[Watch] = []
    binding = True

    def add() -> None:
        try:
            if declared.when is None or load_target(declared.when, role)():
                table = _table_with_built_ins()
                if declared.device not in table:
                    ours.append(table.setdefault(declared.device, load_target(declared.target, role)()))
        except Exception as error:
            failure = PluginError(f"Inductor goes without {role}: {chain_text(error)}")
            # Later this runs inside Inductor's import, which one broken plugin must not break.
            if binding or is_strict():
                raise failure from error
            warnings.warn(f"opreg: {failure}", OpregWarning, stacklevel=1)

    def add_when_loadable() -> None:
        # The target's own module may be what is importing Inductor, and has then not defined it yet.
        home = declared.target.partition(":")[0] if isinstance(declared.target, str) else ""
        if is_importing(home):
            watches.append(once_imported(home, add))
        else:
            add()

    def undo() -> None:
        for watch in watches:
            watch.stop()
        if ours and _torch.inductor_overrides().get(declared.device) is ours[0]:
            del _torch.inductor_overrides()[declared.device]

    watches.append(once_imported(_torch.INDUCTOR_CODEGEN, add_when_loadable))
    binding = False
    return undo


def _table_with_built_ins() -> dict[str, object]:
    """An older torch loads its own overrides only while the table is empty, so let it do that first."""
    table = _torch.inductor_overrides()
    if not table:
        # One of those modules may be the very one that is importing Inductor. It then adds itself afterwards.
        with suppress(KeyError, ImportError):
            sys.modules[_torch.INDUCTOR_CODEGEN].get_device_op_overrides("cpu")
    return table
