"""Finds installed plugins through their entry points, in an order that no path can change."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from opreg_core import settings
from opreg_core._internal.plugins import Plugin
from opreg_core.catalogue import installed_torch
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
    for plugin, entry in found:
        names = plugin.names()
        if not names.isdisjoint(disabled) or (allowed and names.isdisjoint(allowed)):
            plugin.state = "disabled"
        elif (holder := holders.setdefault(plugin.name.lower(), plugin)) is not plugin:
            plugin.fail(PluginError(f"its entry-point name is taken by plugin {holder}"))
        else:
            _check_torch(plugin, entry)
    return found


def misnamed_in_environment(plugins: list[Plugin]) -> list[str]:
    known = {name for plugin in plugins for name in plugin.names()}
    return [
        message
        for variable in (settings.ALLOW, settings.DISABLE)
        for message in settings.unmatched(variable, "plugin", known)
    ]


def _check_torch(plugin: Plugin, entry: EntryPoint) -> None:
    """A library that was built for another torch can abort the process as it loads."""
    wanted = re.findall(
        r"^Requires-Dist: *(torch(?![\w.-]).*)", _metadata(entry), re.MULTILINE | re.IGNORECASE
    )
    if not wanted or (installed := installed_torch()) is None:
        return
    unmet = [line.strip() for line in wanted if _excludes(line, installed)]
    if not unmet:
        return
    problem = f"it requires {' and '.join(unmet)}, and this is torch {installed}"
    if _ships_library(entry):
        plugin.fail(PluginError(f"{problem}. It ships a shared library, so it was not imported"))
    else:
        plugin.notes = (f"opreg plugin {plugin} may not work: {problem}.",)


def _excludes(line: str, installed: str) -> bool:
    from packaging.requirements import Requirement
    from packaging.version import Version

    try:
        requirement = Requirement(line.strip())
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        # A build from source calls itself an alpha of the release that it is.
        versions = (installed, Version(installed).base_version)
        return applies and not any(requirement.specifier.contains(one, prereleases=True) for one in versions)
    except ValueError:
        return False


def _ships_library(entry: EntryPoint) -> bool:
    """An editable install's record lists none of its files, so the package's folder is searched too."""
    names = [
        line.split(",")[0].strip('"')
        for line in ((entry.dist and entry.dist.read_text("RECORD")) or "").splitlines()
    ]
    spec = find_spec(entry.module.partition(".")[0])
    for folder in (spec and spec.submodule_search_locations) or ():
        names += [path.name for path in Path(folder).rglob("*")]
    names.append((spec and spec.origin) or "")
    return any(re.search(r"\.(so(\.\d+)*|pyd|dll|dylib)$", name) for name in names)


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
    match = re.search(rf"^{name}: *(\S+)", _metadata(entry), re.MULTILINE)
    return match[1] if match else None


def _metadata(entry: EntryPoint) -> str:
    # Distribution.metadata would import the email parser and parse each README, on every start.
    text = entry.dist and (entry.dist.read_text("METADATA") or entry.dist.read_text("PKG-INFO"))
    return (text or "").partition("\n\n")[0]
