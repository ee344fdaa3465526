"""Keeps torch in step with the catalogue: binds what is new and undoes what is gone."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.library import Library

from opreg_core._internal.binding import _torch, namespaces, repair
from opreg_core._internal.binding.bound_op import BoundOp
from opreg_core._internal.binding.extensions import Extensions
from opreg_core._internal.binding.guards import Guards, guarded_namespaces
from opreg_core._internal.binding.lookup import find_overload
from opreg_core._internal.binding.vendors import Rebind, VendorGate
from opreg_core._internal.plugins import Plugin, blaming
from opreg_core._internal.selection import VendorStanding
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.errors import MissingOpError, OpregWarning, PluginError, UnknownOpError, chain_text
from opreg_core.schema import namespace_of, packet_name
from opreg_core.settings import is_strict

if TYPE_CHECKING:
    from opreg_core._internal.binding.foreign import ForeignOp

# Also keeps each binder that has ops alive: torch drops the ops of a collected Library.
_active: dict[Binder, None] = {}
_STARTED = time.time()


class Binder:
    def __init__(self, rebind: Rebind) -> None:
        self.ops: dict[str, BoundOp] = {}
        self.guards = Guards()
        self._rebind = rebind
        self._catalogue = Catalogue()
        self._gates: dict[str, VendorGate] = {}
        self._libraries: dict[tuple[Plugin, str], Library] = {}
        self._extensions = Extensions()
        self._foreign: dict[str, ForeignOp] = {}
        self._unprepared: dict[str, list[BoundOp]] = {}
        # Plugins whose binding was interrupted, and must start again.
        self._torn: set[Plugin] = set()
        self._outdated_code = False

    def sync(self, catalogue: Catalogue, preferred: Sequence[str]) -> None:
        """Raises `PluginFault` if torch refuses something; the next call takes that plugin's part out."""
        self._catalogue = catalogue
        _active[self] = None
        self._drop_departed()
        self._sync_gates()
        self._listen()
        self._bind_new()
        self.reselect(preferred)
        self._prepare_those_in_use()
        self._extensions.sync(catalogue, self.ops)
        if not (self.ops or self._extensions.bound or self._foreign):
            del _active[self]
        _torch.salt_compile_caches(_salt)

    def reselect(self, preferred: Sequence[str]) -> None:
        for name, bound in self.ops.items():
            self._outdated_code |= bound.update(self._catalogue.entries[name], preferred)
        for name, kernels in self._catalogue.foreign.items():
            if name not in self._foreign:
                from opreg_core._internal.binding.foreign import ForeignOp

                self._foreign[name] = ForeignOp(name, self._rebind.run)
            with blaming(kernels[0].plugin, f"its kernel for {name}"):
                self._foreign[name].update(kernels, preferred)

    def drop_outdated_code(self) -> None:
        """Call this without the registry's lock, for which a thread that is compiling may be waiting."""
        if self._outdated_code:
            self._outdated_code = False
            _torch.forget_compiled_code()

    def is_foreign(self, name: str) -> bool:
        """Whether torch has an overload that no plugin defined."""
        return name not in self.ops and _torch.defined_schema(name) is not None

    def overrides(self, name: str) -> bool:
        return name in self._foreign and self._foreign[name].in_force

    def has_other_schema(self, packet: str) -> bool:
        self.open(namespace_of(packet))
        standings = (one.standing for name, one in self.ops.copy().items() if packet_name(name) == packet)
        return any(one is not None and (one.other_schema or one.mismatch) for one in standings)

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
        if (bound := self.ops.get(entry.name)) is not None:
            return bound.standing
        return VendorStanding(gate.vendor) if gate else None

    def vendor_with_meta(self, entry: Entry) -> str | None:
        bound = self.ops.get(entry.name)
        return bound.standing.vendor.module if bound and bound.standing and bound.vendor_has_meta else None

    def notes(self, plugin: Plugin) -> list[str]:
        return [
            f"{name} is left to {bound.standing.vendor.module}, whose schema differs: {bound.standing.mismatch}"
            for name, bound in self.ops.copy().items()
            if bound.entry.plugin is plugin and bound.standing and bound.left_to_vendor
        ]

    def registry_name(self, overload: object) -> str | None:
        name = _torch.overload_name(overload)
        if name is None or name in self.ops:
            return name
        return self._behind_twin(name)

    def traced_op(self, entry: Entry) -> Any:
        self.open(namespace_of(entry.name))
        original, twin = find_overload(entry.name), repair.twin_name(entry.name)
        return find_overload(twin) if _torch.defined_schema(twin) else original

    def all_arguments(self, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = entry.schema.by_name(args, kwargs)
        if len(given) < len(entry.schema.arguments):
            self.open(namespace_of(entry.name))
            given = self.ops[entry.name].defaults | given
        return {slot.name: given[slot.name] for slot in entry.schema.arguments}

    def _behind_twin(self, name: str) -> str | None:
        if not name.startswith(repair.twin_namespace("")):
            return None
        return next((original for original in self.ops.copy() if repair.twin_name(original) == name), None)

    def _drop_departed(self) -> None:
        staying = {plugin for plugin in self._catalogue.plugins if plugin.state == "loaded"} - self._torn
        for name in [name for name in self._foreign if name not in self._catalogue.foreign]:
            self._foreign.pop(name).release()
        for name in [name for name, bound in self.ops.items() if bound.entry.plugin not in staying]:
            self.ops[name].release()
            self._outdated_code |= bool(self.ops.pop(name).traced_on)
        for key in [key for key in self._libraries if key[0] not in staying]:
            _torch.destroy(self._libraries[key], partial(_undone, key[0]))
            del self._libraries[key]
            _torch.forget_fake_results()
        waiting = (
            (packet, [one for one in ops if self.ops.get(one.entry.name) is one])
            for packet, ops in self._unprepared.items()
        )
        self._unprepared = {packet: ops for packet, ops in waiting if ops}
        self._torn.clear()

    def _listen(self) -> None:
        catalogue = self._catalogue
        names = {namespace_of(name) for name in catalogue.packets} | guarded_namespaces(catalogue)
        names |= set(map(repair.twin_namespace, names))
        failed = (plugin for plugin in catalogue.plugins if plugin.state == "failed")
        names |= {name for plugin in failed for name in plugin.namespaces() if name.isidentifier()}
        namespaces.listen(self, names, namespaces.Listener(self._prepare, self._missing))

    def _prepare_those_in_use(self) -> None:
        for packet, overloads in list(self._unprepared.items()):
            # A vendor's own code reaches its ops without `torch.ops`.
            if any(bound.adopted for bound in overloads) or _torch.cached_packet(packet) is not None:
                with blaming(overloads[0].entry.plugin, "one of its ops"):
                    self._prepare(packet)()

    def _prepare(self, packet: str) -> Callable[[], None]:
        """Finish binding an op, or the one behind a repaired twin. Returns what needs torch's object."""
        with self._rebind.lock:
            if self.guards.make(self._catalogue, namespace_of(packet)):
                with _torch.outside_any_trace():
                    self._rebind.run()
            packet = packet_name(self._behind_twin(packet) or packet)
            overloads = self._unprepared.get(packet, [])
            for bound in overloads:
                twins = repair.twin_namespace(namespace_of(packet))
                bound.prepare(partial(self._library, bound.entry.plugin, twins))
            self._unprepared.pop(packet, None)
        return partial(self._apply_rules, packet, overloads)

    def _apply_rules(self, packet: str, overloads: list[BoundOp]) -> None:
        for place, bound in enumerate(overloads):
            try:
                _apply_rules(bound)
            except KeyboardInterrupt:
                # Rules import large modules. Have the next use of the op come here again.
                self._unprepared[packet] = overloads[place:]
                _torch.uncache_packet(packet)
                raise

    def _missing(self, name: str) -> Exception | None:
        owner = self._catalogue.failed_owner(name)
        if owner is None:
            return None
        error = MissingOpError(f"{name} is not registered, because {owner.error}")
        error.__cause__ = owner.cause
        return error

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
            with blaming(plugin, "one of its ops"):
                self._torn.add(plugin)
                self._bind_plugin(plugin, entries)
                self._torn.remove(plugin)

    def _bind_plugin(self, plugin: Plugin, entries: list[Entry]) -> None:
        for entry in entries:
            gate = self._gates.get(namespace_of(entry.name))
            if gate is not None and gate.state == "pending":
                _check_types(entry)
                continue
            try:
                bound = self._bind(entry, gate)
            except (RuntimeError, IndexError):
                # Binding has torch read the schema, so it is read again only to name the fault.
                _check_types(entry)
                raise
            self._unprepared.setdefault(packet_name(entry.name), []).append(bound)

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

    def _library(self, plugin: Plugin, namespace: str) -> Library:
        if (plugin, namespace) not in self._libraries:
            self._libraries[plugin, namespace] = Library(namespace, "FRAGMENT")
        return self._libraries[plugin, namespace]


def _salt() -> str:
    from opreg_core._internal.binding import salt

    facts = [fact for one in list(_active) for fact in salt.facts(one._catalogue, one.ops.copy(), _STARTED)]
    return salt.digest(facts) if facts else ""


def _undone(plugin: Plugin, name: str) -> Exception:
    return UnknownOpError(
        f"{name} is gone, because plugin {plugin} was undone. Get the op anew from torch.ops."
    )


def _apply_rules(bound: BoundOp) -> None:
    entry = bound.entry
    if entry.op.rules is None or bound.left_to_vendor:
        return
    try:
        with _torch.outside_any_trace():
            bound.load(entry.op.rules, "rules", entry.plugin)(find_overload(entry.name))
    except Exception as error:
        failure = PluginError(
            f"{entry.name} goes without its rules from plugin {entry.plugin}: {chain_text(error)}"
        )
        if is_strict():
            raise failure from error
        warnings.warn(f"opreg: {failure}", OpregWarning, stacklevel=1)


def _check_types(entry: Entry) -> None:
    try:
        _torch.normal_schema(entry.op.schema)
    except (RuntimeError, IndexError) as error:
        why = str(error).strip().splitlines()[0].rstrip(":")
        raise PluginError(f"malformed schema {entry.op.schema!r}: {why}") from error
