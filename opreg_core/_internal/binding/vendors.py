"""Lets a vendor's library define its namespace first: loading it after us would abort the process."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from opreg_core._internal.binding import _torch, repair
from opreg_core._internal.selection import VendorStanding
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.declarations import Vendor
from opreg_core.errors import LoadError, chain_text
from opreg_core.import_hooks import Watch, importing_thread, is_importing, is_installed
from opreg_core.schema import Schema, parse
from opreg_core.targets import resolve


class Rebind(NamedTuple):
    """How a gate has its namespace bound: it calls `run` while it holds the registry's `lock`."""

    lock: AbstractContextManager[object]
    run: Callable[[], None]


class VendorGate:
    """Holds a namespace back while its library is installed but not loaded."""

    def __init__(self, vendor: Vendor, names: list[str], rebind: Rebind) -> None:
        self.vendor = vendor
        self.state: Literal["pending", "loaded", "absent", "failed"] = "pending"
        self._names = names
        self._rebind = rebind
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        # The threads that are loading the library, and so may touch its namespace freely.
        self._opener: int | None = None
        self._importer = importing_thread(vendor.module)
        self._watch = Watch(vendor.module, before=self._before_import, after=self._after_import)
        self._hooked: list[str] = []
        self._withheld: dict[tuple[str, str], object] = {}

        if self._importer is None and self._library_is_in():
            self.state = "loaded"
            return
        self._watch.start()
        if not is_installed(vendor.module.partition(".")[0]):
            self.state = "absent"
            return
        self._hooked = [vendor.namespace, repair.twin_namespace(vendor.namespace)]
        for namespace in self._hooked:
            vars(getattr(torch.ops, namespace))["__getattr__"] = partial(self._first_use, namespace)

    @_torch.hide_from_dynamo
    def open(self) -> None:
        """Load the library, if that is still to do, and wait until the namespace is bound."""
        if self._hooked and not self._is_loading_here():
            with self._lock:
                self._settle()

    def close(self) -> None:
        self._watch.stop()
        self._unhook()

    def standing(self, entry: Entry, catalogue: Catalogue) -> VendorStanding:
        """Where the library stands with an op that opreg has not bound yet."""
        vendor = self.vendor
        if self.state == "absent":
            return VendorStanding(vendor, f"{vendor.module} is not installed", vendor.cure)
        if self._error is not None:
            text = chain_text(self._error)
            known = catalogue.diagnose(text)
            cause = f"{known.cause} ({text})" if known else f"{vendor.module} failed to load ({text})"
            return VendorStanding(vendor, cause, known.cure if known else vendor.cure)
        theirs = _torch.defined_schema(entry.name)
        ours = parse(_torch.normal_schema(entry.op.schema))
        if theirs is not None and not _can_adopt(parse(theirs), ours):
            return VendorStanding(vendor, mismatch=theirs)
        other = theirs if theirs is not None and parse(theirs).arguments != ours.arguments else None
        if theirs is None or not _torch.has_kernel(entry.name, _torch.dispatch_key(vendor.device)):
            version = getattr(sys.modules.get(vendor.module), "__version__", "as installed")
            cause = f"{vendor.module} {version} has no kernel for {entry.name}"
            return VendorStanding(vendor, cause, f"Install a newer {vendor.module}.", other_schema=other)
        return VendorStanding(vendor, other_schema=other)

    def _is_loading_here(self) -> bool:
        return threading.get_ident() in (self._opener, self._importer)

    def _library_is_in(self) -> bool:
        return any(_torch.defined_schema(name) for name in self._names)

    def _settle(self) -> None:
        if not self._hooked:
            return
        self._opener = threading.get_ident()
        try:
            with _torch.outside_any_trace():
                if self.state == "pending":
                    self._load()
                # One step under the lock, or another thread's rebind could come to wait on this gate.
                with self._rebind.lock:
                    self.state = "failed" if self._error else "loaded"
                    self._rebind.run()
                    self._unhook()
        finally:
            self._opener = None

    def _load(self) -> None:
        try:
            if is_importing(self.vendor.module) or not self._library_is_in():
                resolve(self.vendor.load, role=f"the loader of {self.vendor.module}")()
        except Exception as error:
            # A library that got as far as defining its ops owns them, whatever failed afterwards.
            self._error = None if self._library_is_in() else error

    @_torch.hide_from_dynamo
    def _first_use(self, namespace: str, name: str) -> object:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        if not self._is_loading_here():
            self.open()
            return getattr(getattr(torch.ops, namespace), name)
        # An op that torch had cached would let other threads past this hook before it is bound.
        if (namespace, name) not in self._withheld:
            self._withheld[namespace, name] = _torch.uncached_packet(namespace, name)
        return self._withheld[namespace, name]

    def _unhook(self) -> None:
        for (namespace, name), packet in self._withheld.items():
            _torch.cache_packet(namespace, name, packet)
        for namespace in self._hooked:
            vars(getattr(torch.ops, namespace)).pop("__getattr__", None)
        self._hooked, self._withheld = [], {}

    def _before_import(self, spec: ModuleSpec) -> None:
        if self.state in ("absent", "failed") and _ships_native_code(spec):
            earlier = f"failed to load ({chain_text(self._error)})" if self._error else "could not be found"
            raise LoadError(
                f"{self.vendor.module} {earlier}, so opreg has defined the {self.vendor.namespace} ops itself, "
                "and loading it now could abort the process. Put the install right, then restart Python."
            ) from self._error
        self._importer = threading.get_ident()

    def _after_import(self) -> None:
        self._importer = None
        # If the lock is taken, this import is our own, and its caller goes on from here.
        if self.state == "pending" and self._library_is_in() and self._lock.acquire(blocking=False):
            try:
                self._settle()
            finally:
                self._lock.release()


def _ships_native_code(spec: ModuleSpec) -> bool:
    return any(next(Path(folder).rglob("*.so"), None) for folder in spec.submodule_search_locations or ())


def _can_adopt(theirs: Schema, ours: Schema) -> bool:
    """Theirs may lack trailing optional arguments, and have other defaults. Results' names are decoration."""
    for keyword_only in (False, True):
        have, wanted = (
            [slot for slot in one.arguments if slot.keyword_only == keyword_only] for one in (theirs, ours)
        )
        if [slot[:2] for slot in have] != [slot[:2] for slot in wanted[: len(have)]]:
            return False
        if any(slot.default is None for slot in wanted[len(have) :]):
            return False
    return [slot.type for slot in theirs.results] == [slot.type for slot in ours.results]
