"""Gives each op of a guarded vendor a twin, whose kernel on the vendor's device is the guard.

Storage offsets, formats and values are run-time facts, which a traced function cannot test; a twin is
opaque to compilers. A namespace's twins form a hidden plugin, made when `torch.ops` is first asked for one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opreg_core._internal.binding import repair
from opreg_core._internal.binding.lookup import find_overload
from opreg_core._internal.plugins import Plugin
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.declarations import Kernel, Meta, Op, Vendor
from opreg_core.hookspecs import hookimpl
from opreg_core.schema import guarded_name, namespace_of
from opreg_core.targets import Factory, Target, resolve

# Keeps a plugin that serves every op from taking the guard's place.
_PRIORITY = 100


def guarded_namespaces(catalogue: Catalogue) -> set[str]:
    return {guarded_name(vendor.namespace) for vendor in catalogue.vendors.values() if vendor.guard}


class Guards:
    def __init__(self) -> None:
        self._made: dict[str, tuple[Plugin, Plugin]] = {}

    def beside(self, plugins: Sequence[Plugin]) -> list[Plugin]:
        """These plugins and their twins. Twins go when the plugin that declared their vendor does."""
        working = [plugin for plugin in plugins if plugin.state == "loaded"]
        self._made = {name: pair for name, pair in self._made.items() if pair[0] in working}
        return [*plugins, *(twins for _, twins in self._made.values())]

    def make(self, catalogue: Catalogue, namespace: str) -> bool:
        """Whether that namespace, or its repaired one, asked for twins that are now to be bound."""
        namespace = namespace.removeprefix(repair.twin_namespace(""))
        if namespace in self._made:
            return False
        for owned in catalogue.declared(Vendor):
            vendor = owned.declaration
            if vendor.guard and guarded_name(vendor.namespace) == namespace:
                entries = [
                    one for name, one in catalogue.entries.items() if namespace_of(name) == vendor.namespace
                ]
                twins, plugin = (
                    _Twins(vendor.guard, vendor.device, entries),
                    Plugin(f"_{vendor.namespace}-guard"),
                )
                plugin.collect(lambda: twins)  # noqa: B023 (called at once)
                self._made[namespace] = owned.plugin, plugin
                return True
        return False


class _Twins:
    def __init__(self, guard: Target, device: str, entries: Sequence[Entry]) -> None:
        self._guard, self._device, self._entries = guard, device, entries

    @hookimpl
    def opreg_ops(self) -> Iterator[Op]:
        for entry in self._entries:
            schema = guarded_name(entry.op.schema.strip())
            yield replace(entry.op, schema=schema, samples=None, vendor_module=None)

    @hookimpl
    def opreg_kernels(self) -> Iterator[Kernel]:
        for entry in self._entries:
            name, guarded = guarded_name(entry.name), Factory(_guarded, self._guard, entry.op)
            yield Kernel(name, guarded, provider="guard", device=self._device, priority=_PRIORITY)
            yield Kernel(name, Factory(find_overload, entry.name), provider="guard", priority=_PRIORITY)
            if entry.op.traceable and entry.portable:
                # It is the twin's gradient too.
                yield replace(entry.portable.declaration, op=name)

    @hookimpl
    def opreg_metas(self) -> list[Meta]:
        return [Meta(guarded_name(one.name), Factory(find_overload, one.name)) for one in self._entries]


def _guarded(guard: Target, op: Op) -> Callable[..., Any]:
    kernel: Callable[..., Any] = resolve(guard, role=f"the guard of {op.name}")(op, find_overload(op.name))
    return kernel
