"""Keys the compilers' disk caches on the plugins' code, which torch does not look at.

A cached graph holds what metas, backwards and traceable kernels did, so editing one must change the key.
Nothing here runs until a compiler reads the tag.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.bound_op import BoundOp
from opreg_core.catalogue import Catalogue
from opreg_core.declarations import Meta
from opreg_core.targets import Factory, is_target

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def digest(facts: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(sorted(map(str, facts))).encode(errors="replace")).hexdigest()[:16]


def facts(catalogue: Catalogue, ops: Mapping[str, BoundOp], started: float) -> list[str]:
    """All that a cached graph depends on, beyond what torch knows. No plugin's code was read before `started`."""
    code: list[object] = [owned.declaration.target for owned in catalogue.declared(Meta)]
    found = [f"{owned.declaration.op} {owned.declaration.device}" for owned in catalogue.declared(Meta)]
    for entry in catalogue.entries.values():
        op = entry.op
        fields = (
            op.writes,
            op.returns,
            op.saves,
            op.non_differentiable,
            op.tags,
            op.autocast,
            op.traceable,
        )
        found.append(f"{op.schema} {fields} {entry.plugin.version}")
        code.append((entry.name, op.backward, op.rules, entry.meta and entry.meta.declaration.target))
        if op.traceable and entry.portable:
            code.append((entry.name, entry.portable.declaration.target))
    for name, bound in ops.items():
        if _torch.library_slot(name, "Autograd") in _torch.library_slots:
            found.append(f"{name} has a formula from torch.library")
        if bound.entry.op.traceable:
            devices = {None, *(owned.declaration.device for owned in bound.entry.kernels)}
            devices |= {bound.standing.vendor.device} if bound.standing else set()
            found += [f"{name} {device} {bound.inlines_on(device)}" for device in devices]
    return found + _code_facts(code, started)


def _code_facts(targets: Iterable[object], started: float) -> list[str]:
    """Text that changes with the code behind these targets, whether or not they have been imported."""
    packages, seen = {"opreg_core"}, set[int]()
    facts = [" ".join(_describe(target, packages, seen)) for target in targets]
    todo = list(packages)
    while todo:
        source, imported = _read(todo.pop(), started)
        facts.append(source)
        todo += imported - packages
        packages |= imported
    return facts


def _describe(value: object, packages: set[str], seen: set[int]) -> Iterator[str]:
    """A function that was typed into a notebook has no file, so its code and what it refers to count."""
    parts: Iterable[object] = ()
    if value is None or isinstance(value, str | int | float | bytes):
        if isinstance(value, str) and is_target(value):
            packages.add(re.split("[.:]", value)[0])
        yield repr(value)
    elif isinstance(value, ModuleType):
        packages.update(filter(_is_editable, [value.__name__.partition(".")[0]]))
    elif isinstance(value, tuple):
        parts = value
    elif id(value) not in seen:
        seen.add(id(value))
        owner = getattr(value, "__module__", None)
        package = owner.partition(".")[0] if isinstance(owner, str) else ""
        yield str(getattr(value, "__qualname__", type(value).__name__))
        if isinstance(value, Factory):
            parts = (value.maker, *value.args)
        elif isinstance(value, partial):
            parts = (value.func, *value.args, *value.keywords.items())
        elif isinstance(value, MethodType):
            parts = (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod | property):
            parts = (value.fget if isinstance(value, property) else value.__func__,)
        elif isinstance(value, dict | list):
            parts = tuple(value.items() if isinstance(value, dict) else value)
        elif isinstance(value, CodeType):
            parts = (value.co_code, *value.co_consts, *value.co_names)
        elif package != "torch" and package not in sys.stdlib_module_names:
            packages.add(package)
            fileless = package == "__main__" or package not in sys.modules
            if isinstance(value, FunctionType):
                parts = _references(value, follow=fileless)
            elif package and fileless:
                kinds = value.__bases__ if isinstance(value, type) else (type(value),)
                parts = (*kinds, *getattr(value, "__dict__", {}).items())
    for part in parts:
        yield from _describe(part, packages, seen)


def _references(function: FunctionType, *, follow: bool) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).items())
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            yield cell.cell_contents
    codes = [function.__code__] if follow else []
    for code in codes:
        codes += [one for one in code.co_consts if isinstance(one, CodeType)]
        yield from map(function.__globals__.get, code.co_names)


@cache
def _read(package: str, started: float) -> tuple[str, set[str]]:
    """A digest of a package's source, and the other packages under development that it imports."""
    content, imported = hashlib.sha256(), set[str]()
    for path in _files(package):
        with suppress(OSError):
            source = path.read_bytes()
            # This process may be running what was there before, and must not cache that under the new key.
            content.update(source + (os.urandom(8) if started < path.stat().st_mtime < time.time() else b""))
            for module, modules in _IMPORT.findall(source):
                imported.update(re.findall(r"(?:^|,)\s*(\w+)", (module or modules).decode()))
    return content.hexdigest(), set(filter(_is_editable, imported))


@cache
def _is_editable(package: str) -> bool:
    if package == "torch" or package in sys.stdlib_module_names:
        return False
    return any(not {"site-packages", "dist-packages"} & set(place.parts) for place in _places(package))


def _files(package: str) -> list[Path]:
    return sorted(
        one for place in _places(package) for one in (place.rglob("*.py") if place.is_dir() else [place])
    )


def _places(package: str) -> list[Path]:
    try:
        spec = find_spec(package) if package else None
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    single = [str(spec.origin)] if spec.has_location else []
    return list(map(Path, spec.submodule_search_locations or single))
