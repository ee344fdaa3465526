"""Calls one plugin's hooks and keeps what they declare."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import pluggy

from opreg_core import declarations as declared
from opreg_core._internal.validation import checked_schema, validate
from opreg_core.authoring.family import Family
from opreg_core.errors import PluginError, chain_text, did_you_mean
from opreg_core.hookspecs import Hooks
from opreg_core.schema import Schema

T = TypeVar("T")

HOOKS: dict[type, str] = {
    Family: "opreg_families",
    declared.Op: "opreg_ops",
    declared.Kernel: "opreg_kernels",
    declared.Meta: "opreg_metas",
    declared.Backend: "opreg_backends",
    declared.Vendor: "opreg_vendors",
    declared.Cure: "opreg_cures",
    declared.Converter: "opreg_converters",
    declared.DeviceOverrides: "opreg_device_overrides",
    declared.Check: "opreg_checks",
    declared.Command: "opreg_commands",
}
_EXPANDS_TO: dict[type, str] = {declared.Op: "ops", declared.Kernel: "kernels", declared.Meta: "metas"}


class Contribution:
    """What one plugin declares. It has a manager to itself, so its faults stay its own."""

    def __init__(self, plugin: object) -> None:
        self._plugin = plugin
        self._manager = pluggy.PluginManager("opreg")
        self._declared: dict[type, list[Any]] = {kind: [] for kind in HOOKS}
        self._ops_seen: list[declared.Op] | None = None
        self._follows_ops = False
        self.has_hooks = True
        self.schemas: list[Schema] = []

    def __getitem__(self, kind: type[T]) -> list[T]:
        return self._declared[kind]

    def collect(self) -> None:
        """On failure, what was declared so far stays readable, to say whose op went missing."""
        self._manager.add_hookspecs(Hooks)
        try:
            self._manager.register(self._plugin)
        except pluggy.PluginValidationError as error:
            raise PluginError(" ".join(str(error).split())) from None
        self._check_hook_names()
        implementations = self._manager.hook.opreg_kernels.get_hookimpls()
        self._follows_ops = any("ops" in implementation.argnames for implementation in implementations)
        for kind in HOOKS:
            if not (kind is declared.Kernel and self._follows_ops):
                self._call(kind, [])
        self.schemas = [checked_schema(op) for op in self[declared.Op]]

    def update_kernels(self, ops: list[declared.Op]) -> None:
        """Ask again for kernels, if the hook depends on the declared ops and those have changed."""
        if self._follows_ops and ops != self._ops_seen:
            self._call(declared.Kernel, ops)
            self._ops_seen = ops

    def _call(self, kind: type, ops: list[declared.Op]) -> None:
        hook = HOOKS[kind]
        found = []
        try:
            expanded = [getattr(family, _EXPANDS_TO[kind]) for family in self[Family] if kind in _EXPANDS_TO]
            for result in (*expanded, *getattr(self._manager.hook, hook)(ops=list(ops))):
                if isinstance(result, str) or not isinstance(result, Iterable):
                    raise _wrong_type(hook, kind, result)
                for declaration in result:
                    if not isinstance(declaration, kind):
                        raise _wrong_type(hook, kind, declaration)
                    validate(declaration)
                    found.append(declaration)
        except (PluginError, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise PluginError(f"its hook {hook} raised {chain_text(error)}") from error
        finally:
            # In one step, since other threads may be reading.
            self._declared[kind] = found

    def _check_hook_names(self) -> None:
        known = HOOKS.values()
        implemented = set()
        for caller in self._manager.get_hookcallers(self._plugin) or ():
            implemented.add(caller.name)
            if caller.name not in known and not all(impl.optionalhook for impl in caller.get_hookimpls()):
                hint = did_you_mean(caller.name, known) or f" The hooks are {', '.join(known)}"
                raise PluginError(f"there is no hook named {caller.name!r}.{hint}")
        self.has_hooks = bool(implemented)
        for name in known:
            if name not in implemented and callable(getattr(self._plugin, name, None)):
                raise PluginError(f"its function {name} lacks the decorator @opreg_core.hookimpl")


def _wrong_type(hook: str, kind: type, value: object) -> PluginError:
    return PluginError(
        f"its hook {hook} must return or yield {kind.__name__} objects in a list, got {type(value).__name__}"
    )
