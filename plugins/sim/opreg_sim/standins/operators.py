"""The vendor's modules whose ops are those of the installed plugins."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from functools import cache, partial
from importlib import import_module
from inspect import isfunction
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

from opreg_ascend.dtypes import DTYPE_CODES
from opreg_core import services
from opreg_sim import places
from opreg_sim.standins import formats, metadata
from opreg_sim.standins.modules import stand_in

# The simulator compiles nothing, so these leave what a real install has compiled alone.
_DO_NOTHING = {"clear_jit_cache"}
_OF_EVERY_MODULE = {*dir(ModuleType("")), "__annotations__", "__builtins__", "__cached__", "__file__"}


def builder(name: str, children: Collection[str] = ()) -> Callable[[], ModuleType] | None:
    """What builds the stand-in of that name, if there is one."""
    if name == "torch_npu":
        members = {key: getattr(formats, key) for key in formats.__all__}
        members |= DTYPE_CODES
        return partial(with_ops, name, members | {"__version__": metadata.VERSION}, children)
    if package := places.mirrors().get(name):
        return lambda: _mirror(name, import_module(package))
    if name in places.ops_by_module():
        return partial(with_ops, name, {}, children)
    return None


def with_ops(module: str, members: dict[str, Any], children: Collection[str]) -> ModuleType:
    """A stand-in that also has the ops and submodules which are declared for it, now or later."""

    def names() -> list[str]:
        modules = places.ops_by_module()
        paths = (path.rpartition(".") for path in modules)
        return [
            *children,
            *modules.get(module, ()),
            *(child for parent, _, child in paths if parent == module),
        ]

    def fetch(name: str) -> Any:
        op = places.ops_by_module().get(module, {}).get(name)
        return import_module(f"{module}.{name}") if op is None else services.get_op(op)

    return stand_in(module, members, further=names, fetch=fetch)


def _mirror(name: str, real: ModuleType) -> ModuleType:
    public = set(real.__all__)
    members: dict[str, Any] = dict.fromkeys(public & _DO_NOTHING, _do_nothing)
    for key, value in list(vars(real).items()):
        if key in public and isinstance(value, ModuleType):
            members[key] = sys.modules[f"{name}.{key}"] = _subpackage(f"{name}.{key}", value)
    return _forwarding(name, real, members)


def _subpackage(name: str, real: ModuleType) -> ModuleType:
    # With the vendor each function also has a module of its name, which the function then hides. Were
    # these left for later, importing one would hide the function instead.
    with_helpers = {found.name for found in iter_modules(vars(real).get("__path__", []))}
    for child in with_helpers | set(real.__all__):
        path = f"{name}.{child}"
        if child in with_helpers:
            sys.modules[path] = _forwarding(path, import_module(f"{real.__name__}.{child}"), {}, also=child)
        elif child.islower():
            sys.modules[path] = stand_in(path, {}, further={child}.copy, fetch=partial(_as_the_vendors, real))
    return _forwarding(name, real, {})


def _forwarding(name: str, real: ModuleType, members: dict[str, Any], also: str = "") -> ModuleType:
    @cache
    def names() -> set[str]:
        # Versions and the like, as against what every module has.
        versions = [key for key in dir(real) if key.startswith("__") and key not in _OF_EVERY_MODULE]
        return {*real.__all__, *versions, *filter(None, [also])}

    return stand_in(name, members, further=names, fetch=partial(_as_the_vendors, real))


def _as_the_vendors(real: ModuleType, name: str) -> Any:
    """The vendor's package has no guard to mend a call that its kernel would misread."""
    found = getattr(real, name)
    if not isfunction(found) or not hasattr(found, "unguarded"):
        return found
    function = found.unguarded()
    vars(function).update(vars(found))
    return function


def _do_nothing() -> None:
    return None
