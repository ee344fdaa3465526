"""Binds what is not an op: compile backends and per-device shape rules.

Each function returns its own undo.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from torch import Tensor, compiler, device
from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.plugins import Plugin
from opreg_core.declarations import Backend, Meta
from opreg_core.errors import ArgumentError, PluginError
from opreg_core.import_hooks import once_imported
from opreg_core.schema import canonical, namespace_of

Undo = Callable[[], None]


class _LazyBackend:
    """Stands in Dynamo's table as an entry point would."""

    def __init__(self, plugin: Plugin, backend: Backend) -> None:
        self._plugin = plugin
        self._backend = backend

    def load(self) -> Callable[..., Any]:
        name = self._backend.name
        # Dynamo loads its own backends late, and would then fail on a name that is taken.
        compiler.list_backends()
        if name in _torch.dynamo_backends()[1]:
            raise _name_taken(name)
        target = load_target(self._backend.target, f"the backend {name!r} from plugin {self._plugin}")
        # Dynamo sets attributes on a backend, which a method would refuse.
        backend = partial(target)
        vars(backend).update(__name__=name, **({"reset": target.reset} if hasattr(target, "reset") else {}))
        return backend


def _name_taken(name: str) -> PluginError:
    return PluginError(f"Dynamo already has a backend named {name!r}, so choose another name")


def bind_backend(plugin: Plugin, backend: Backend) -> Undo:
    added = []

    def add() -> None:
        known, loaded = _torch.dynamo_backends()
        if backend.name in known:
            raise _name_taken(backend.name)
        known[backend.name] = _LazyBackend(plugin, backend)
        added.extend([known, loaded])

    def undo() -> None:
        watch.stop()
        for table in added:
            table.pop(backend.name, None)

    watch = once_imported(_torch.DYNAMO_REGISTRY, add)
    return undo


def bind_shape_rules(
    name: str, rules: Mapping[str, tuple[Plugin, Meta]], otherwise: Callable[..., Any] | None
) -> Undo:
    """`rules` maps device types to the rules for one op, since torch takes one handler per op.

    `otherwise` is the rule for the other devices. A rule that returns `NotImplemented` leaves the call to
    torch's own.
    """

    @cache
    def load(device_type: str) -> Callable[..., Any]:
        plugin, meta = rules[device_type]
        return load_target(meta.target, f"the {device_type} shape rule of {name} from plugin {plugin}")

    def apply(mode: Any, func: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        places = (
            leaf.device if isinstance(leaf, Tensor) else leaf for leaf in _torch.tree_leaves((args, kwargs))
        )
        known = (place.type for place in places if isinstance(place, device) and place.type in rules)
        rule = next(map(load, known), otherwise)
        try:
            with mode:
                result = NotImplemented if rule is None else rule(*args, **kwargs)
        except ArgumentError as error:
            error.op = error.op or name
            raise
        return mode.__torch_dispatch__(func, types, args, kwargs) if result is NotImplemented else result

    library = Library(namespace_of(name), "IMPL")
    try:
        _torch.register_mode_rule(library, canonical(name), _torch.FakeTensorMode, apply)
    except RuntimeError as error:
        raise PluginError(f"{name} already has a fake-tensor rule from outside opreg") from error
    return partial(_torch.destroy, library)
