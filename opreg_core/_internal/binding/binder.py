"""Keeps torch in step with the catalogue: binds what is new and undoes what is gone."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch.library import Library

from opreg_core._internal.binding import _torch, repair
from opreg_core._internal.binding.bound_op import BoundOp
from opreg_core._internal.binding.device_overrides import bind_device_overrides
from opreg_core._internal.binding.extensions import Undo, bind_backend, bind_shape_rules
from opreg_core._internal.binding.lookup import find_overload
from opreg_core._internal.binding.vendors import Rebind, VendorGate
from opreg_core._internal.plugins import Plugin, PluginFault
from opreg_core._internal.selection import VendorStanding
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.declarations import Backend, DeviceOverrides, Meta
from opreg_core.errors import PluginError
from opreg_core.import_hooks import Watch, once_imported
from opreg_core.schema import canonical, namespace_of
from opreg_core.targets import Target, target_name

# Also keeps each binder that has ops alive: torch drops the ops of a collected Library.
_salts: dict[Binder, str] = {}


class Binder:
    def __init__(self, rebind: Rebind) -> None:
        self.ops: dict[str, BoundOp] = {}
        self._rebind = rebind
        self._catalogue = Catalogue()
        self._gates: dict[str, VendorGate] = {}
        self._libraries: dict[tuple[Plugin, str], Library] = {}
        self._extensions: dict[Hashable, Undo] = {}
        self._tracer_watch: Watch | None = None

    def sync(self, catalogue: Catalogue, preferred: Sequence[str]) -> None:
        """Raises `PluginFault` if torch refuses something; the next call takes that plugin's part out."""
        self._catalogue = catalogue
        self._drop_departed()
        self._sync_gates()
        self._bind_new()
        self._guard_traces()
        self.reselect(preferred)
        self._sync_extensions()
        self._salt_compile_caches()

    def reselect(self, preferred: Sequence[str]) -> None:
        for name, bound in self.ops.items():
            bound.update(self._catalogue.entries[name], preferred)

    def open(self, namespace: str) -> None:
        if namespace in self._gates:
            self._gates[namespace].open()

    def vendor_is_loaded(self, namespace: str) -> bool:
        self.open(namespace)
        return namespace in self._gates and self._gates[namespace].state == "loaded"

    def standing(self, entry: Entry, device: str) -> VendorStanding | None:
        """Only a question about the vendor's own device is worth loading its library for."""
        gate = self._gates.get(namespace_of(entry.name))
        if gate is not None and gate.vendor.device == device:
            gate.open()
        if entry.name in self.ops:
            return self.ops[entry.name].standing
        return VendorStanding(gate.vendor) if gate else None

    def vendor_with_meta(self, entry: Entry) -> str | None:
        bound = self.ops.get(entry.name)
        return bound.standing.vendor.module if bound and bound.standing and bound.vendor_has_meta else None

    def notes(self, plugin: Plugin) -> list[str]:
        return [
            f"{name} is left to {bound.standing.vendor.module}, whose schema differs: {bound.standing.mismatch}"
            for name, bound in self.ops.items()
            if bound.entry.plugin is plugin and bound.standing and bound.left_to_vendor
        ]

    def registry_name(self, overload: object) -> str | None:
        name = _torch.overload_name(overload)
        if name is None or name in self.ops:
            return name
        if not name.startswith(repair.twin_namespace("")):
            return None
        return next((original for original in self.ops if repair.twin_name(original) == name), None)

    def traced_op(self, entry: Entry) -> Any:
        self.open(namespace_of(entry.name))
        twin = repair.twin_name(entry.name)
        return find_overload(twin if _torch.defined_schema(twin) else entry.name)

    def all_arguments(self, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = entry.schema.by_name(args, kwargs)
        if len(given) < len(entry.schema.arguments):
            given = _torch.defaults(find_overload(entry.name)) | given
        return {slot.name: given[slot.name] for slot in entry.schema.arguments}

    def _drop_departed(self) -> None:
        staying = {plugin for plugin in self._catalogue.plugins if plugin.state == "loaded"}
        for name in [name for name, bound in self.ops.items() if bound.entry.plugin not in staying]:
            self.ops.pop(name).release()
        for key in [key for key in self._libraries if key[0] not in staying]:
            _torch.destroy(self._libraries.pop(key))
            _torch.forget_fake_results()

    def _sync_gates(self) -> None:
        vendors = self._catalogue.vendors
        for namespace in [name for name, gate in self._gates.items() if vendors.get(name) != gate.vendor]:
            self._gates.pop(namespace).close()
        for namespace in vendors.keys() - self._gates.keys():
            entries = self._catalogue.entries
            names = [name for name in entries if namespace_of(name) == namespace and name not in self.ops]
            self._gates[namespace] = VendorGate(vendors[namespace], names, self._rebind)

    def _bind_new(self) -> None:
        new: dict[Plugin, list[Entry]] = {}
        for entry in self._catalogue.entries.values():
            if entry.name not in self.ops:
                new.setdefault(entry.plugin, []).append(entry)
        for plugin, entries in new.items():
            with _blaming(plugin, "one of its ops"):
                self._bind_plugin(plugin, entries)

    def _bind_plugin(self, plugin: Plugin, entries: list[Entry]) -> None:
        added = []
        for entry in entries:
            _check_types(entry)
            gate = self._gates.get(namespace_of(entry.name))
            if gate is None or gate.state != "pending":
                added.append(self._bind(entry, gate))
        for bound in added:
            twins = repair.twin_namespace(namespace_of(bound.entry.name))
            bound.bind_tracing(partial(self._library, plugin, twins))

    def _bind(self, entry: Entry, gate: VendorGate | None) -> BoundOp:
        exists = _torch.defined_schema(entry.name) is not None
        if exists and gate is None:
            raise PluginError(
                f"{entry.name} is already defined outside opreg. Rename the op, or declare that library as a Vendor"
            )
        standing = gate.standing(entry, self._catalogue) if gate else None
        library = self._library(entry.plugin, namespace_of(entry.name))
        bound = self.ops[entry.name] = BoundOp(entry, library, standing, adopted=exists)
        bound.bind_slots()
        return bound

    def _guard_traces(self) -> None:
        """Every tracer imports Dynamo, so this part can wait for that, and most processes never pay for it."""

        def guard_all() -> None:
            for bound in list(self.ops.values()):
                bound.guard_traces()

        if self._tracer_watch is not None:
            self._tracer_watch.stop()
        self._tracer_watch = once_imported(_torch.DYNAMO_REGISTRY, guard_all) if self.ops else None

    def _library(self, plugin: Plugin, namespace: str) -> Library:
        if (plugin, namespace) not in self._libraries:
            self._libraries[plugin, namespace] = Library(namespace, "FRAGMENT")
        return self._libraries[plugin, namespace]

    def _sync_extensions(self) -> None:
        wanted: dict[Hashable, tuple[Plugin, Callable[[], Undo]]] = {}
        for backend in self._catalogue.declared(Backend):
            if not backend.declaration.entry_point:
                bind = partial(bind_backend, backend.plugin, backend.declaration)
                wanted[backend.plugin, id(backend.declaration)] = backend.plugin, bind
        for overrides in self._catalogue.declared(DeviceOverrides):
            bind = partial(bind_device_overrides, overrides.plugin, overrides.declaration)
            wanted[overrides.plugin, id(overrides.declaration)] = overrides.plugin, bind
        for name, rules in self._shape_rules().items():
            owners = [plugin for plugin, _ in rules.values()]
            wanted[name, tuple(zip(rules, owners, strict=True))] = (
                owners[-1],
                partial(bind_shape_rules, name, rules),
            )

        for key in self._extensions.keys() - wanted.keys():
            self._extensions.pop(key)()
        for key, (plugin, bind_one) in wanted.items():
            if key not in self._extensions:
                with _blaming(plugin, "one of its declarations"):
                    self._extensions[key] = bind_one()

    def _shape_rules(self) -> dict[str, dict[str, tuple[Plugin, Meta]]]:
        rules: dict[str, dict[str, tuple[Plugin, Meta]]] = {}
        for owned in self._catalogue.declared(Meta):
            meta = owned.declaration
            if meta.device is not None:
                rules.setdefault(canonical(meta.op), {})[meta.device] = owned.plugin, meta
        return rules

    def _salt_compile_caches(self) -> None:
        """Inductor's disk cache sees neither schemas nor rules, and would serve a graph made under old ones."""
        facts = [
            f"{entry.op.schema} {entry.op.writes} {entry.op.returns} {entry.plugin.version} "
            f"{_code_name(entry.op.backward)} {_code_name(entry.meta.declaration.target if entry.meta else None)}"
            for entry in self._catalogue.entries.values()
        ]
        facts += [f"{name} {sorted(rules)}" for name, rules in self._shape_rules().items()]
        _salts.pop(self, None)
        if facts:
            _salts[self] = _digest([*facts, str(repair.VERSION)])
        _torch.salt_compile_caches(_digest(list(_salts.values())) if _salts else "")


def _code_name(target: Target | None) -> str:
    return "" if target is None else target_name(target)


def _digest(facts: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]


def _check_types(entry: Entry) -> None:
    try:
        _torch.normal_schema(entry.op.schema)
    except (RuntimeError, IndexError) as error:
        why = str(error).strip().splitlines()[0].rstrip(":")
        raise PluginError(f"malformed schema {entry.op.schema!r}: {why}") from error


@contextmanager
def _blaming(plugin: Plugin, what: str) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise PluginFault(plugin, error) from None
    except Exception as error:
        refusal = PluginError(f"torch refused {what}: {error}")
        refusal.__cause__ = error
        raise PluginFault(plugin, refusal) from None
