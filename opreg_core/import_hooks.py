"""Calls a function just before or after some module is imported, without importing it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType


@dataclass(eq=False)
class Watch:
    """`before` may raise to stop the import. `after` runs when it ends, whether it worked or not."""

    module: str
    before: Callable[[ModuleSpec], None] | None = None
    after: Callable[[], None] | None = None

    def start(self) -> None:
        _watches.append(self)
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        if is_importing(self.module):
            _observe(sys.modules[self.module].__spec__)

    def stop(self) -> None:
        # The finder stays: removing it could make an import in progress skip its neighbour.
        with suppress(ValueError):
            _watches.remove(self)


def is_installed(module: str) -> bool:
    """Whether a module can be found. Unlike `find_spec`, this imports none of its parents."""
    if module in sys.modules:
        return sys.modules[module] is not None
    return _spec_of(module) is not None


def _spec_of(module: str) -> ModuleSpec | None:
    parent = module.rpartition(".")[0]
    if sys.modules.get(module) is not None:
        return getattr(sys.modules[module], "__spec__", None)
    if not parent or hasattr(sys.modules.get(parent), "__path__"):
        return find_spec(module)
    folders = getattr(_spec_of(parent), "submodule_search_locations", None)
    # Under its full name, a folder without `__init__.py` would look for its parent in `sys.modules`.
    return PathFinder.find_spec(module.rpartition(".")[2], list(folders)) if folders else None


def is_importing(module: str) -> bool:
    return getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False) is True


def importing_thread(module: str) -> int | None:
    """The thread that is running a module's code now, if any is."""
    reference = vars(sys.modules["_frozen_importlib"])["_module_locks"].get(module)
    return getattr(reference and reference(), "owner", None) if is_importing(module) else None


def once_imported(module: str, action: Callable[[], None]) -> Watch:
    """Run `action` now if the module is fully imported, or else as soon as it is."""

    def after() -> None:
        if module in sys.modules:
            watch.stop()
            action()

    watch = Watch(module, after=after)
    if module in sys.modules and not is_importing(module):
        action()
    else:
        watch.start()
    return watch


class _Observed:
    """The import system flags a spec while its module runs. Unlike a wrapped loader, watching that
    flag also works for an import that has already begun."""

    def __setattr__(self, name: str, value: object) -> None:
        if name != "_initializing":
            return super().__setattr__(name, value)
        assert isinstance(self, ModuleSpec)
        watches = [watch for watch in _watches if watch.module == self.name]
        for watch in watches:
            if value and watch.before:
                watch.before(self)
        object.__setattr__(self, name, value)
        for watch in watches:
            if not value and watch.after:
                watch.after()
        return None


def _observe(spec: ModuleSpec | None) -> None:
    if spec is not None and not isinstance(spec, _Observed):
        plain = type(spec)
        spec.__class__ = type(plain.__name__, (plain, _Observed), {})


class _Finder(threading.local):
    searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.searching or all(watch.module != name for watch in _watches):
            return None
        # Other import hooks ask every finder in turn too, this one included.
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching = False
        _observe(spec)
        return spec


_watches: list[Watch] = []
_finder = _Finder()
