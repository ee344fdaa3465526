"""Finds installed plugins through their entry points, in an order that no path can change."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from opreg_core import settings
from opreg_core._internal.plugins import Plugin
from opreg_core.errors import PluginError

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

GROUP = "opreg"


def discover() -> list[tuple[Plugin, EntryPoint]]:
    """Every installed plugin by name, already marked if it is switched off or its name is taken."""
    found = [(_plugin_for(entry), entry) for entry in _entry_points()]
    found.sort(key=lambda pair: (pair[0].name.lower(), pair[0].distribution, pair[1].value))
    allowed, disabled = settings.names_in(settings.ALLOW), settings.names_in(settings.DISABLE)
    holders: dict[str, Plugin] = {}
    for plugin, _ in found:
        names = plugin.names()
        if not names.isdisjoint(disabled) or (allowed and names.isdisjoint(allowed)):
            plugin.state = "disabled"
        elif (holder := holders.setdefault(plugin.name.lower(), plugin)) is not plugin:
            plugin.fail(PluginError(f"its entry-point name is taken by plugin {holder}"))
    return found


def misnamed_in_environment(plugins: list[Plugin]) -> list[str]:
    known = {name for plugin in plugins for name in plugin.names()}
    return [
        message
        for variable in (settings.ALLOW, settings.DISABLE)
        for message in settings.unmatched(variable, "plugin", known)
    ]


def _entry_points() -> list[EntryPoint]:
    from importlib_metadata import distributions

    # entry_points() parses every distribution's file; a text search first is several times quicker.
    by_distribution: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        try:
            if f"[{GROUP}]" not in (distribution.read_text("entry_points.txt") or ""):
                continue
            entries = list(distribution.entry_points.select(group=GROUP))
        except (OSError, TypeError, ValueError):
            continue  # Someone's unreadable metadata must not hide the other plugins.
        if entries:
            name = re.sub(r"[-_.]+", "-", _header(entries[0], "Name") or entries[0].name).lower()
            by_distribution.setdefault(name, entries)
    return [entry for entries in by_distribution.values() for entry in entries]


def _plugin_for(entry: EntryPoint) -> Plugin:
    return Plugin(entry.name, _header(entry, "Version"), _header(entry, "Name") or entry.name)


def _header(entry: EntryPoint, name: str) -> str | None:
    # Distribution.metadata would import the email parser and read each README, on every start.
    text = entry.dist and (entry.dist.read_text("METADATA") or entry.dist.read_text("PKG-INFO"))
    match = re.search(rf"^{name}: *(\S+)", text or "", re.MULTILINE)
    return match[1] if match else None
