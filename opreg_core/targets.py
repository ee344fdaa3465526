"""Targets: references to functions that need not be imported until they are used."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from opreg_core.errors import PluginError, chain_text

_REFERENCE = re.compile(r"[\w.]+:[\w.]+")


class Factory:
    """The target that `maker(*args)` returns at first use: one maker serves a table of ops."""

    def __init__(self, maker: Target, *args: object) -> None:
        self.maker = maker
        self.args = args

    def __repr__(self) -> str:
        return target_name(self.maker)


Target: TypeAlias = Callable[..., Any] | str | Factory


def is_target(value: object) -> bool:
    if isinstance(value, str):
        return _REFERENCE.fullmatch(value) is not None
    return is_target(value.maker) if isinstance(value, Factory) else callable(value)


def target_name(target: Target) -> str:
    if isinstance(target, str | Factory):
        return str(target)
    return f"{getattr(target, '__module__', '?')}:{getattr(target, '__qualname__', type(target).__name__)}"


def resolve(target: Target, *, role: str = "the target") -> Callable[..., Any]:
    """Import a target. `role` says whose it is, for the error."""
    try:
        return _load(target)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise PluginError(
            f"Cannot load {role}, {target_name(target)!r}: {chain_text(error)}. "
            "Correct the target or reinstall the plugin."
        ) from error


def _load(target: Target) -> Callable[..., Any]:
    found: object = target
    if isinstance(target, Factory):
        found = _load(target.maker)(*target.args)
    elif isinstance(target, str):
        module, _, path = target.partition(":")
        found = reduce(getattr, path.split("."), importlib.import_module(module))
    if not callable(found):
        raise TypeError(f"{type(found).__name__} is not callable")
    return found
