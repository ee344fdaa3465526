"""Runs the four steps (discover, collect, select, bind) and keeps them in step as plugins come and go."""

from __future__ import annotations

import gc
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from opreg_core import settings
from opreg_core._internal import discovery
from opreg_core._internal.plugins import Plugin, PluginFault
from opreg_core.catalogue import Catalogue
from opreg_core.errors import LoadError, OpregError, OpregWarning, PluginError, chain_text, did_you_mean
from opreg_core.import_hooks import is_importing, once_imported

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

    from opreg_core._internal.binding.binder import Binder


class Handle:
    """Undoes one registration: call `undo()`, or use it as a context manager."""

    def __init__(self, registry: Registry, plugin: Plugin) -> None:
        self._registry = registry
        self._plugin = plugin
        self.name = plugin.name

    def undo(self) -> None:
        self._registry.remove(self._plugin)

    __call__ = undo

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


class Registry:
    """`load()` fills the catalogue without torch; `bind()` also hands it to torch's dispatcher."""

    def __init__(self, *, discover: bool = True) -> None:
        self.catalogue = Catalogue()
        self.binder: Binder | None = None
        self._lock = threading.RLock()
        self._plugins: list[Plugin] = []
        self._undiscovered = discover
        self._bind_wanted = False
        self._busy = False
        self._interrupted = False
        self._scopes: list[list[str]] = []
        self._warned: set[str] = set()

    def load(self) -> Catalogue:
        with self._lock:
            if self._undiscovered:
                self._undiscovered = False
                with _collector_paused():
                    self._discover()
            return self.catalogue

    def bind(self) -> Catalogue:
        if self.binder is None:
            self._import_torch()
        with self._lock:
            first = not self._bind_wanted
            self._bind_wanted = True
            if self._undiscovered:
                self.load()
            elif first or self._interrupted:
                self.refresh()
            return self.catalogue

    def require_binder(self) -> Binder:
        self.bind()
        if self.binder is None:
            raise PluginError("no op exists while plugins are being imported, so ask for it inside a kernel")
        return self.binder

    def register(self, implementation: object, name: str | None = None) -> Handle:
        """Add a plugin object. If it fails or is interrupted, this raises and nothing of it stays."""
        plugin = None
        try:
            with self._changing():
                plugin = self._collected(implementation, name)
                self._plugins.append(plugin)
                self.refresh(asker=plugin)
                if plugin.state == "failed":
                    raise plugin.failure()
            return Handle(self, plugin)
        except BaseException:
            if plugin is not None:
                self.remove(plugin)
            raise

    def remove(self, plugin: Plugin) -> None:
        with self._changing():
            if plugin in self._plugins:
                try:
                    self._plugins.remove(plugin)
                    self.refresh(warn=False)
                except BaseException:
                    # Finish first: an op that is half gone could be neither used nor registered again.
                    self._busy = False
                    self.refresh(warn=False)
                    raise

    def close(self) -> None:
        """Undo every plugin that was registered by hand."""
        for plugin in [plugin for plugin in self._plugins if plugin.distribution is None][::-1]:
            self.remove(plugin)

    def refresh(self, *, asker: Plugin | None = None, warn: bool = True) -> None:
        """Rebuild and rebind, dropping each plugin that is at fault. An `asker` may break only itself."""
        with self._lock:
            if self._busy:
                return
            try:
                self._busy = self._interrupted = True
                while (fault := self._rebuild()) is not None:
                    if asker is not None and asker.state == "loaded" and fault.plugin is not asker:
                        asker.fail(PluginError(f"it would break plugin {fault.plugin}: {fault.cause}"))
                    else:
                        self._blame(fault)
                self._interrupted = False
            finally:
                self._busy = False
            if warn and self.binder is not None:
                self._warn(asker)

    def raise_if_strict(self) -> None:
        for plugin in self._plugins:
            if plugin.state == "failed" and settings.is_strict():
                raise plugin.failure(f"{settings.STRICT} is set, and ")

    @property
    def preferred(self) -> list[str]:
        """Providers in order of preference: the innermost `prefer` first, the environment last."""
        return [name for scope in self._scopes[::-1] for name in scope] + settings.names_in(settings.PREFER)

    @contextmanager
    def prefer(self, *providers: str) -> Iterator[None]:
        known = {provider.lower() for provider in self.catalogue.providers()}
        for provider in providers:
            if not isinstance(provider, str) or provider.lower() not in known:
                hint = did_you_mean(str(provider), known) or f" There are: {', '.join(sorted(known))}."
                raise OpregError(f"No provider is named {provider!r}.{hint}")
        scope = [provider.lower() for provider in providers]
        try:
            with self._changing():
                self._scopes.append(scope)
                self._reselect()
            yield
        finally:
            try:
                self._leave(scope)
            except KeyboardInterrupt:
                # Finish first, or the provider would stay in force.
                self._leave(scope)
                raise

    def _leave(self, scope: list[str]) -> None:
        with self._changing():
            # Threads may leave their scopes in any order.
            self._scopes = [other for other in self._scopes if other is not scope]
            self._reselect()

    def misnamed_in_environment(self) -> list[str]:
        installed = [plugin for plugin in self._plugins if plugin.distribution]
        providers = settings.unmatched(settings.PREFER, "provider", self.catalogue.providers())
        return discovery.misnamed_in_environment(installed) + providers

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            if self.binder is not None:
                self.binder.drop_outdated_code()

    def _collected(self, implementation: object, name: str | None) -> Plugin:
        self.load()
        taken = {plugin.name.lower() for plugin in self._plugins if plugin.state == "loaded"}
        plugin = Plugin(str(name) if name else _unused_name(implementation, taken))
        if plugin.name.lower() in taken:
            raise PluginError(f"A plugin named {plugin.name!r} is registered. Undo it, or pass another name.")
        plugin.collect(lambda: implementation)
        if plugin.state == "loaded" and not plugin.declares.has_hooks:
            wanted = "pass a module or object that has @hookimpl functions"
            plugin.fail(PluginError(f"this {type(implementation).__name__} implements no hook; {wanted}"))
        return plugin

    def _discover(self) -> None:
        # A plugin may import opreg. That call returns at once, and this one binds for it.
        self._busy = True
        try:
            for plugin, entry in discovery.discover():
                self._plugins.append(plugin)
                if plugin.state == "loaded":
                    self._collect(plugin, entry)
        except BaseException:
            self._plugins.clear()
            self._undiscovered = True
            raise
        finally:
            self._busy = False
        self.refresh()
        if self.binder is not None:
            self._warn_once(self.misnamed_in_environment())

    def _collect(self, plugin: Plugin, entry: EntryPoint) -> None:
        module = entry.value.partition(":")[0].strip()
        if not is_importing(module):
            plugin.collect(entry.load)
            module = module.partition(".")[0]
            if plugin.state == "loaded" or not is_importing(module):
                return
        # The plugin's own import led here, so it is not all there yet.
        plugin.revive()
        once_imported(module, partial(self._collect_late, plugin, entry))

    def _collect_late(self, plugin: Plugin, entry: EntryPoint) -> None:
        with self._lock:
            plugin.collect(entry.load)
            self.refresh()

    def _rebuild(self) -> PluginFault | None:
        try:
            if not self._bind_wanted:
                self.catalogue = Catalogue(self._plugins)
                return None
            from opreg_core._internal.binding.binder import Binder
            from opreg_core._internal.binding.vendors import Rebind

            self.binder = self.binder or Binder(Rebind(self._lock, self.refresh))
            self.catalogue = Catalogue(self.binder.guards.beside(self._plugins), self.binder.is_foreign)
            self.binder.sync(self.catalogue, self.preferred)
        except PluginFault as fault:
            return fault
        return None

    def _blame(self, fault: PluginFault) -> None:
        # Whoever lost an op to this plugin gets it back.
        for plugin in self._plugins:
            if plugin.lost_to is fault.plugin:
                plugin.revive()
        fault.plugin.fail(fault.cause)
        fault.plugin.lost_to = fault.rival

    def _reselect(self) -> None:
        if self.binder is not None:
            try:
                self.binder.reselect(self.preferred)
            except PluginFault as fault:
                raise PluginError(
                    f"Plugin {fault.plugin} cannot be preferred: {fault.cause}."
                ) from fault.cause

    def _warn(self, asker: Plugin | None) -> None:
        failed = [plugin for plugin in self._plugins if plugin is not asker and not settings.is_strict()]
        notes = [note for notes in self.catalogue.notes.values() for note in notes]
        self._warn_once([plugin.error for plugin in failed if plugin.error] + notes)

    def _warn_once(self, messages: list[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, OpregWarning, stacklevel=2)

    def _import_torch(self) -> None:
        try:
            import torch  # noqa: F401
        except Exception as error:
            text = chain_text(error)
            known = self.load().diagnose(text)
            advice = [f"{known.cause[:1].upper()}{known.cause[1:]}. {known.cure}"] if known else []
            if "backend extension" in text:
                advice.append("To go on with the portable kernels, set TORCH_DEVICE_BACKEND_AUTOLOAD=0.")
            lines = [
                f"opreg cannot import torch: {text}",
                *advice,
                "`opreg doctor` checks the whole install.",
            ]
            raise LoadError("\n".join(lines)) from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Nothing made here is garbage, and one full collection of torch's objects takes as long as all the rest."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _unused_name(implementation: object, taken: set[str]) -> str:
    name = stem = str(getattr(implementation, "__name__", type(implementation).__name__)).strip("_")
    number = 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


default_registry = Registry()

if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread holds the lock would wait for it forever.
    _lock = default_registry._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
