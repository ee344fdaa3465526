"""Makes the module objects that stand in for the vendor's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NoReturn

from opreg_sim import places
from opreg_sim.errors import NotSimulatedAttribute, NotSimulatedError, not_simulated
from opreg_sim.report.callers import is_machinery

# Modules that import a name wherever there is an npu, and would keep their whole library from loading.
# Where opreg-npu is absent, they alone get a function that raises when it is called.
_IMPORTED_UNASKED = {("transformers.integrations.npu_flash_attention", "npu_fusion_attention")}


def imports_unasked(frame: FrameType, name: str) -> bool:
    return (frame.f_globals.get("__name__"), name) in _IMPORTED_UNASKED


class _Loader(Loader):
    def __init__(self, build: Callable[[], ModuleType]) -> None:
        self._build = build

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._build()

    def exec_module(self, module: ModuleType) -> None:
        """A stand-in is complete when it is built."""


def spec_for(name: str, build: Callable[[], ModuleType]) -> ModuleSpec:
    return ModuleSpec(name, _Loader(build), is_package=True)


def stand_in(
    name: str,
    members: Mapping[str, Any],
    *,
    further: Callable[[], Collection[str]] = tuple,
    fetch: Callable[[str], Any] | None = None,
) -> ModuleType:
    """A package that has `members`, and whichever `further()` names there are now, through `fetch`."""
    module = ModuleType(name, f"opreg-sim's stand-in for {name}.")

    def module_getattr(attribute: str) -> Any:
        if attribute == "__all__":
            return [key for key in module_dir() if not key.startswith("_")]
        if fetch is not None and attribute in further():
            return fetch(attribute)
        caller = sys._getframe(1)
        # Python, torch and pytest probe modules for names that the real ones lack as well.
        is_probe = attribute.startswith("__") or is_machinery(caller)
        absence = not_simulated(f"{name}.{attribute}", reported=not is_probe)
        message = f"{absence}.{places.advice(name, attribute)}"
        if imports_unasked(caller, attribute):
            return partial(_refuse, message)
        raise NotSimulatedAttribute(message)

    def module_dir() -> list[str]:
        return sorted({*vars(module), *further()})

    vars(module).update(
        members,
        __spec__=spec_for(name, lambda: module),
        __package__=name,
        __path__=[],
        __getattr__=module_getattr,
        __dir__=module_dir,
        __opreg_simulated__=True,
    )
    return module


def _refuse(message: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise NotSimulatedError(message)
