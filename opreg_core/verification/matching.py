"""Turns what a user typed into the overloads that it means."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from opreg_core.catalogue import Catalogue, Entry
from opreg_core.errors import UnknownOpError, did_you_mean
from opreg_core.schema import canonical, explicit, namespace_of, packet_name


def matching(catalogue: Catalogue, pattern: str, plugin: str | None = None) -> list[Entry]:
    """The overloads, sorted, that a glob names with or without their namespace. A namespace names all of its own.

    `plugin` keeps those that it defines or implements. Only "*" without a plugin may match nothing:
    anything else is then a mistake, and raises.
    """
    if not isinstance(pattern, str):
        raise UnknownOpError(f"A pattern is a string such as 'ns::*', got {type(pattern).__name__}.")
    # The name as it stands in Python code.
    pattern = re.sub(r"^torch\.ops\.(\w+)\.", r"\1::", pattern)
    listed = [entry for _, entry in sorted(catalogue.entries.items()) if entry.plugin.listed]
    entries = [entry for entry in listed if _matches(entry.name, pattern)]
    entries = entries or [entry for entry in listed if namespace_of(entry.name) == pattern]
    if not entries and pattern != "*":
        raise _no_match(catalogue, pattern)
    if plugin is None:
        return entries
    _require_plugin(catalogue, plugin)
    owned = [entry for entry in entries if any(plugin.lower() in one.names() for one in entry.plugins)]
    if not owned:
        raise UnknownOpError(f"No op of plugin {plugin!r} matches {pattern!r}.")
    return owned


def one_op(catalogue: Catalogue, name: str) -> str:
    """The full name of the one op, or the one overload, that `name` means."""
    entries = matching(catalogue, name)
    packets = list(dict.fromkeys(packet_name(entry.name) for entry in entries))
    if len(packets) != 1:
        some = ", ".join(packets[:4]) + (", ..." if len(packets) > 4 else "")
        raise UnknownOpError(
            f"{name!r} must name one op, but matches {len(packets)}{': ' * bool(some)}{some}"
        )
    if len(entries) == len(catalogue.packets[packets[0]]):
        return packets[0]
    return explicit(entries[0].name)


def _matches(name: str, pattern: str) -> bool:
    spellings = (packet_name(name), explicit(name))
    # A glob such as "*t" is about ops' names, and must not catch every ".default" and ".out".
    spelled = spellings["." in pattern]
    return fnmatchcase(spelled, pattern) or fnmatchcase(spelled.partition("::")[2], pattern)


def _no_match(catalogue: Catalogue, pattern: str) -> Exception:
    absent = [plugin for plugin in catalogue.plugins if plugin.state != "loaded"]
    for plugin in absent:
        if namespace_of(pattern).lower() in plugin.namespaces():
            if plugin.state == "failed":
                return plugin.failure(f"No op matches {pattern!r}, because ")
            return UnknownOpError(
                f"No op matches {pattern!r}: plugin {plugin} is disabled by OPREG_DISABLE or OPREG_PLUGINS."
            )
    failed = ", ".join(plugin.name for plugin in absent if plugin.state == "failed")
    blame = f" It may belong to a plugin that failed ({failed}); see `opreg plugins`." if failed else ""
    return UnknownOpError(f"No op matches {pattern!r}.{_hint(catalogue, pattern)}{blame}")


def _hint(catalogue: Catalogue, pattern: str) -> str:
    wider = f"*{pattern.strip('*')}*"
    for attempt in (wider, pattern.lower(), wider.lower()):
        if catalogue.names(attempt):
            return f" Try {attempt!r}."
    names = {*catalogue.packets, *catalogue.entries}
    _, qualified, local = pattern.rpartition("::")
    if not qualified:
        return did_you_mean(pattern, {part for name in names for part in name.split("::")})
    elsewhere = {f"{namespace_of(name)}::{local}" for name in catalogue.names(local)}
    return did_you_mean(pattern, elsewhere) or did_you_mean(canonical(pattern), names)


def _require_plugin(catalogue: Catalogue, name: str) -> None:
    named = [plugin for plugin in catalogue.plugins if name.lower() in plugin.names()]
    if not named:
        known = sorted(plugin.name for plugin in catalogue.plugins)
        hint = did_you_mean(name, known) or f" Installed: {', '.join(known) or 'none'}."
        raise UnknownOpError(f"No plugin is named {name!r}.{hint}")
    if all(plugin.state != "loaded" for plugin in named):
        if named[0].state == "failed":
            raise named[0].failure()
        raise UnknownOpError(f"Plugin {named[0]} is disabled by OPREG_DISABLE or OPREG_PLUGINS.")
