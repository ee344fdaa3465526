"""Lets a vendor's library define its namespace first: loading it after us would abort the process."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NoReturn

import torch

from opreg_core.binding import _torch, repair
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.declarations import Vendor
from opreg_core.errors import LoadError, chain_text
from opreg_core.import_hooks import Watch, is_importing
from opreg_core.schema import parse
from opreg_core.selection import VendorStanding
from opreg_core.targets import resolve


class VendorGate:
    """Holds a namespace back while its library is installed but not loaded."""

    def __init__(self, vendor: Vendor, names: list[str], on_settled: Callable[[], None]) -> None:
        self.vendor = vendor
        self.state: Literal["pending", "loaded", "absent", "failed"] = "pending"
        self._names = names
        self._on_settled = on_settled
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        # The threads that are loading the library, and so may touch its namespace freely.
        self._opener: int | None = None
        self._importer = threading.get_ident() if is_importing(vendor.module) else None
        self._watch = Watch(vendor.module, before=self._before_import, after=self._after_import)
        self._hooked = [vendor.namespace, repair.twin_namespace(vendor.namespace)]

        if self._importer is None and self._library_is_in():
            self.state = "loaded"
            return
        self._watch.start()
        if sys.modules.get(vendor.module) is None and find_spec(vendor.module) is None:
            self.state = "absent"
            return
        for namespace in self._hooked:
            vars(getattr(torch.ops, namespace))["__getattr__"] = self._first_use

    @_torch.hide_from_dynamo
    def open(self) -> None:
        """Load the library, if that is still to do, and wait until the namespace is bound."""
        if threading.get_ident() not in (self._opener, self._importer):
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
        if theirs is not None and not _same_schema(theirs, _torch.normal_schema(entry.op.schema)):
            return VendorStanding(vendor, mismatch=theirs)
        if theirs is None or not _torch.has_kernel(entry.name, _torch.dispatch_key(vendor.device)):
            version = getattr(sys.modules.get(vendor.module), "__version__", "as installed")
            cause = f"{vendor.module} {version} has no kernel for {entry.name}"
            return VendorStanding(vendor, cause, f"Install a newer {vendor.module}.")
        return VendorStanding(vendor)

    def _library_is_in(self) -> bool:
        return any(_torch.defined_schema(name) for name in self._names)

    def _settle(self) -> None:
        if self.state != "pending":
            return
        self._opener = threading.get_ident()
        try:
            with _torch.outside_any_trace():
                self._load()
                self._on_settled()
            self._unhook()
        finally:
            self._opener = None

    def _load(self) -> None:
        try:
            if is_importing(self.vendor.module) or not self._library_is_in():
                resolve(self.vendor.load, role=f"the loader of {self.vendor.module}")()
        except (Exception, SystemExit) as error:
            # A library that got as far as defining its ops owns them, whatever failed afterwards.
            self._error = None if self._library_is_in() else error
        self.state = "failed" if self._error else "loaded"

    @_torch.hide_from_dynamo
    def _first_use(self, name: str) -> NoReturn:
        if not (name.startswith("__") and name.endswith("__")):
            self.open()
        # Python now asks the namespace's own __getattr__, which finds the op.
        raise AttributeError(name)

    def _unhook(self) -> None:
        for namespace in self._hooked:
            attributes = vars(getattr(torch.ops, namespace))
            if attributes.get("__getattr__") == self._first_use:
                del attributes["__getattr__"]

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


def _same_schema(theirs: str, ours: str) -> bool:
    """Results' names are decoration."""
    left, right = parse(theirs), parse(ours)
    same_results = [slot.type for slot in left.results] == [slot.type for slot in right.results]
    return left.arguments == right.arguments and same_results
