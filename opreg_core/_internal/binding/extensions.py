"""Binds what is not an op: compile backends, Inductor's overrides and shape rules. Each binding has an undo."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from torch import Tensor, compiler, device
from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.bound_op import BoundOp
from opreg_core._internal.binding.device_overrides import bind_device_overrides
from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.binding.tensors import device_type
from opreg_core._internal.plugins import Plugin, blaming
from opreg_core.catalogue import Catalogue
from opreg_core.declarations import Backend, DeviceOverrides, Meta
from opreg_core.errors import ArgumentError, PluginError
from opreg_core.import_hooks import once_imported
from opreg_core.schema import canonical, namespace_of

Undo = Callable[[], None]


class Extensions:
    def __init__(self) -> None:
        self.bound: dict[Hashable, Undo] = {}

    def sync(self, catalogue: Catalogue, ops: Mapping[str, BoundOp]) -> None:
        wanted: dict[Hashable, tuple[Plugin, Callable[[], Undo]]] = {}
        for backend in catalogue.declared(Backend):
            if not backend.declaration.entry_point:
                bind = partial(bind_backend, backend.plugin, backend.declaration)
                wanted[backend.plugin, id(backend.declaration)] = backend.plugin, bind
        for overrides in catalogue.declared(DeviceOverrides):
            bind = partial(bind_device_overrides, overrides.plugin, overrides.declaration)
            wanted[overrides.plugin, id(overrides.declaration)] = overrides.plugin, bind
        rules = _shape_rules(catalogue)
        # A vendor's meta describes its own kernel, and may even ask its device.
        overruled = {name: one for name, one in ops.items() if one.overrules_meta}
        for name in {**rules, **overruled}:
            own, bound = rules.get(name, {}), overruled.get(name)
            owners = [plugin for plugin, _ in own.values()]
            wanted[name, tuple(zip(own, owners, strict=True)), bound] = (
                owners[-1] if owners else overruled[name].entry.plugin,
                partial(bind_shape_rules, name, own, partial(_meta_elsewhere, bound) if bound else None),
            )

        for key in self.bound.keys() - wanted.keys():
            self.bound.pop(key)()
        for key, (plugin, bind_one) in wanted.items():
            if key not in self.bound:
                with blaming(plugin, "one of its declarations"):
                    self.bound[key] = bind_one()


def _shape_rules(catalogue: Catalogue) -> dict[str, dict[str, tuple[Plugin, Meta]]]:
    rules: dict[str, dict[str, tuple[Plugin, Meta]]] = {}
    for owned in catalogue.declared(Meta):
        meta = owned.declaration
        if meta.device is not None:
            rules.setdefault(canonical(meta.op), {})[meta.device] = owned.plugin, meta
    return rules


def _meta_elsewhere(bound: BoundOp, /, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if bound.is_vendors(device_type(args, kwargs)) else bound.meta(*args, **kwargs)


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
    def load(kind: str) -> Callable[..., Any]:
        plugin, meta = rules[kind]
        return load_target(meta.target, f"the {kind} shape rule of {name} from plugin {plugin}")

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
