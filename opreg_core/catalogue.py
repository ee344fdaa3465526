"""Merges the working plugins' declarations into one table, and settles their conflicts."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

from opreg_core._internal.plugins import Plugin, PluginFault
from opreg_core.declarations import (
    Backend,
    Check,
    Command,
    Converter,
    Cure,
    DeviceOverrides,
    Kernel,
    Meta,
    Op,
    Vendor,
)
from opreg_core.errors import OpregError, PluginError, UnknownOpError, did_you_mean
from opreg_core.schema import Schema, canonical, namespace_of, packet_name

T = TypeVar("T")

# What only one plugin may declare, phrased for the message about a second one.
_CLAIMS: dict[type[Any], Callable[[Any], str]] = {
    Op: lambda op: f"the op {canonical(op.name)}",
    Backend: lambda backend: f"the backend {backend.name!r}",
    Vendor: lambda vendor: f"the vendor of {vendor.namespace!r}",
    Converter: lambda converter: f"the {converter.compiler} converter of {canonical(converter.op)}",
    DeviceOverrides: lambda overrides: f"Inductor's overrides for {overrides.device!r}",
    Command: lambda command: f"the command {command.name!r}",
    Meta: lambda meta: f"the meta of {canonical(meta.op)}" + (f" for {meta.device!r}" if meta.device else ""),
}


def installed_torch() -> str | None:
    """torch's version, without importing it."""
    from importlib_metadata import PackageNotFoundError, version

    with suppress(PackageNotFoundError):
        return str(getattr(sys.modules.get("torch"), "__version__", None) or version("torch"))
    return None


def _is_aten(name: str) -> bool:
    return namespace_of(name) == "aten"


@dataclass(frozen=True)
class Owned(Generic[T]):
    """A declaration and the plugin that made it."""

    plugin: Plugin
    declaration: T


@dataclass(eq=False)
class Entry:
    """One overload, with everything that any plugin declared for it."""

    plugin: Plugin
    op: Op
    schema: Schema
    kernels: list[Owned[Kernel]] = field(default_factory=list)
    meta: Owned[Meta] | None = None

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def label(self) -> str:
        """How errors name the op."""
        alias = self.op.python_name
        return f"{self.name} ({alias})" if alias and not self.name.endswith(f"::{alias}") else self.name

    @property
    def plugins(self) -> list[Plugin]:
        """Every plugin that has a part in it."""
        return [self.plugin, *(owned.plugin for owned in (*self.kernels, self.meta) if owned)]

    def public_name(self, argument: str) -> str:
        """How users know one of the schema's arguments."""
        names = zip((slot.name for slot in self.schema.arguments), self.op.arg_names, strict=False)
        return dict(names).get(argument, argument)

    @property
    def written(self) -> list[str]:
        """The arguments that a call may change, whether the schema says so or not."""
        return [slot.name for slot in self.schema.arguments if slot.written or slot.name in self.op.writes]

    @property
    def returned(self) -> list[str | None]:
        """For each result, the argument that it is, or None for a new value."""
        by_alias = {slot.alias: slot.name for slot in self.schema.arguments if slot.written and slot.alias}
        return list(self.op.returns) or [by_alias.get(slot.alias or "") for slot in self.schema.results]

    @property
    def portable(self) -> Owned[Kernel] | None:
        """The kernel that defines what the op computes."""
        found = (owned for owned in self.kernels if owned.declaration.provider == "portable")
        return next((owned for owned in found if owned.declaration.device is None), None)

    @property
    def has_gradient(self) -> bool:
        return bool(self.op.backward) or (self.op.traceable and self.op.backward is None)

    @property
    def unavailable(self) -> str | None:
        """Why the installed torch cannot run this op, if it cannot."""
        need = self.op.needs
        if need is None:
            return None
        from packaging.version import Version

        installed = installed_torch()
        if installed is None or Version(installed).release >= Version(need.version).release:
            return None
        return f"it needs {need.feature}, which came with torch {need.version}; this is torch {installed}"


class Catalogue:
    """Raises `PluginFault` for the first plugin that clashes with one before it."""

    def __init__(self, plugins: Iterable[Plugin] = (), defined: Callable[[str], object] = _is_aten) -> None:
        """`defined` tells whether torch has an overload that no plugin declares."""
        self._defined = defined
        self.plugins = list(plugins)
        self._loaded = [plugin for plugin in self.plugins if plugin.state == "loaded"]
        self._check_claims()
        self.entries = {
            schema.name: Entry(plugin, op, schema)
            for plugin in self._loaded
            for op, schema in zip(plugin.declares[Op], plugin.declares.schemas, strict=True)
        }
        self.packets: dict[str, list[Entry]] = {}
        for entry in self.entries.values():
            self.packets.setdefault(packet_name(entry.name), []).append(entry)
        self.vendors = {owned.declaration.namespace: owned.declaration for owned in self.declared(Vendor)}
        self.notes = {plugin: list(plugin.notes) for plugin in self._loaded if plugin.notes}
        # Kernels for ops that no plugin declares: torch's own, someone's `custom_op`, or a misspelt name.
        self.foreign: dict[str, list[Owned[Kernel]]] = {}
        self._attach_kernels_and_metas()

    def declared(self, kind: type[T]) -> list[Owned[T]]:
        """Every working plugin's declarations of one kind. Equal cures and checks count once."""
        found = [Owned(plugin, item) for plugin in self._loaded for item in plugin.declares[kind]]
        if kind in (Cure, Check):
            items = [owned.declaration for owned in found]
            return [owned for index, owned in enumerate(found) if owned.declaration not in items[:index]]
        return found

    def providers(self) -> set[str]:
        kernels = {kernel.provider for plugin in self._loaded for kernel in plugin.declares[Kernel]}
        return kernels | {vendor.provider for vendor in self.vendors.values()}

    def names(self, pattern: str = "*", *, plugin: str | None = None) -> list[str]:
        """Sorted op names, without overloads. The glob may leave the namespace out."""
        return sorted(
            name
            for name, entries in self.packets.items()
            if (fnmatchcase(name, pattern) or fnmatchcase(name.partition("::")[2], pattern))
            and any(plugin.lower() in one.plugin.names() if plugin else one.plugin.listed for one in entries)
        )

    def overloads(self, name: str) -> list[Entry]:
        """The overload of that name, or all of an op's, the default one first."""
        if not isinstance(name, str):
            raise UnknownOpError(f"An op's name is a string such as 'ns::op', got {type(name).__name__}.")
        if name in self.packets:
            return sorted(self.packets[name], key=lambda entry: entry.name != name)
        if canonical(name) in self.entries:
            return [self.entries[canonical(name)]]
        raise self._missing(name)

    def failed_owner(self, name: str) -> Plugin | None:
        """The failed plugin that probably has an op, which no working one has."""
        failed = (plugin for plugin in self.plugins if plugin.state == "failed")
        return next((plugin for plugin in failed if namespace_of(name) in plugin.namespaces()), None)

    def diagnose(self, error_text: str) -> Cure | None:
        for owned in self.declared(Cure):
            # A bad pattern must not replace the error that it was meant to explain.
            with suppress(re.error):
                if re.search(owned.declaration.pattern, error_text):
                    return owned.declaration
        return None

    def _check_claims(self) -> None:
        holders: dict[str, Plugin] = {}
        for kind, claim in _CLAIMS.items():
            claims = [(owned.plugin, owned.declaration) for owned in self.declared(kind)]
            if kind is Meta:
                # An op's own plugin goes first, so that a stranger's meta cannot take it down.
                claims.sort(key=lambda pair: holders.get(f"the op {canonical(pair[1].op)}") is not pair[0])
            for plugin, item in claims:
                what = claim(item)
                if (holder := holders.get(what)) is not None:
                    clash = "twice" if holder is plugin else f"although plugin {holder} already does"
                    raise PluginFault(plugin, PluginError(f"it declares {what} {clash}"), rival=holder)
                holders[what] = plugin

    def _attach_kernels_and_metas(self) -> None:
        ops = [entry.op for entry in self.entries.values()]
        for plugin in self._loaded:
            try:
                plugin.declares.update_kernels(ops)
            except PluginError as error:
                raise PluginFault(plugin, error) from None
            orphans = set()
            for kernel in plugin.declares[Kernel]:
                if entry := self.entries.get(canonical(kernel.op)):
                    entry.kernels.append(Owned(plugin, kernel))
                else:
                    self.foreign.setdefault(canonical(kernel.op), []).append(Owned(plugin, kernel))
                    if not (kernel.requires or self._defined(canonical(kernel.op))):
                        orphans.add(kernel.op)
            for meta in plugin.declares[Meta]:
                if meta.device is None and (entry := self.entries.get(canonical(meta.op))):
                    entry.meta = Owned(plugin, meta)
                elif meta.device is None:
                    orphans.add(meta.op)
            if not plugin.declares.has_hooks:
                cure = "Point its entry point at the module that has the @hookimpl functions."
                self.notes.setdefault(plugin, []).append(f"opreg plugin {plugin} implements no hook. {cure}")
            if orphans:
                self.notes.setdefault(plugin, []).append(self._orphan_note(plugin, sorted(orphans)))

    def _orphan_note(self, plugin: Plugin, names: list[str]) -> str:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        return (
            f"opreg plugin {plugin} implements {listed}, which no loaded plugin defines, so that part of it "
            f"is idle. Install the plugin that does, or correct the name.{did_you_mean(names[0], self.entries)}"
        )

    def _missing(self, name: str) -> OpregError:
        suspects = [plugin for plugin in self.plugins if plugin.state != "loaded"]
        if (owner := self.failed_owner(name)) is not None:
            return owner.failure(f"{name} is not registered, because ")
        for plugin in suspects:
            if namespace_of(name) in plugin.namespaces():
                return UnknownOpError(
                    f"{name} is not registered: plugin {plugin} is disabled by OPREG_DISABLE or OPREG_PLUGINS."
                )
        same_name = [known for known in self.packets if known.partition("::")[2] == name.split("::")[-1]]
        hint = f" Did you mean {' or '.join(same_name)}?" if same_name else ""
        hint = hint or did_you_mean(name, {*self.packets, *self.entries})
        failed = [plugin for plugin in suspects if plugin.state == "failed"]
        blame = "".join(f" It may belong to a plugin that did not load: {plugin.error}" for plugin in failed)
        error = UnknownOpError(f"No plugin defines {name!r}.{hint}{blame}")
        error.__cause__ = failed[0].cause if failed else None
        return error
