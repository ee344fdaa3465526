"""What the doctor's child processes run. Only here are torch, plugins and vendors' libraries imported."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from typing import Any, get_args, get_type_hints

from importlib_metadata import entry_points

from opreg_core._internal import discovery, queries
from opreg_core._internal.plugins import Plugin
from opreg_core._internal.registry import default_registry
from opreg_core.declarations import Check, Cure, Finding
from opreg_core.errors import PluginError, chain_text
from opreg_core.schema import namespace_of
from opreg_core.targets import resolve

Facts = Iterator[dict[str, Any]]


def open_library(name: str) -> Iterator[str]:
    ctypes.CDLL(name)
    yield name


def import_modules(*modules: str) -> Iterator[str]:
    for module in modules:
        import_module(module)
        yield module


def torch_facts() -> Facts:
    torch = import_module("torch")
    built_for = [name for name in ("cuda", "hip", "xpu") if getattr(torch.version, name, None)]
    yield {
        "version": str(torch.__version__),
        "cxx11_abi": torch.compiled_with_cxx11_abi(),
        "accelerator": built_for[0] if built_for else None,
        "backends": [
            entry.module for entry in entry_points(group="torch.backends") if entry.module in sys.modules
        ],
    }


def plugin_facts(position: int) -> Facts:
    plugin = _collect(position)
    yield {
        "fault": _fault(plugin),
        "imports_torch": "torch" in sys.modules,
        "checks": [
            [check.name, check.target if isinstance(check.target, str) else None]
            for check in plugin.declares[Check]
        ],
        "cures": [asdict(cure) for cure in plugin.declares[Cure]],
    }


def run_checks(position: int, indices: list[int]) -> Iterator[dict[str, Any] | None]:
    """Each check's findings, and None after each check."""
    levels = get_args(get_type_hints(Finding)["level"])
    checks = _collect(position).declares[Check]
    for check in (checks[index] for index in indices if index < len(checks)):
        for finding in resolve(check.target, role=f"the check {check.name!r}")() or ():
            if not isinstance(finding, Finding) or finding.level not in levels:
                raise TypeError(f"a check must yield Findings of level {', '.join(levels)}; got {finding!r}")
            yield {"level": finding.level, "text": str(finding.text), "cure": str(finding.cure or "")}
        yield None


def register(with_torch: bool) -> Facts:
    """All plugins together, as `import opreg` has them."""
    catalogue = default_registry.bind() if with_torch else default_registry.load()
    yield {
        "faults": {plugin.name: _fault(plugin) for plugin in catalogue.plugins if plugin.state == "failed"},
        "notes": [note for plugin in queries.plugins(default_registry) for note in plugin.notes],
        "ops": len(catalogue.names()),
        "providers": sorted(catalogue.providers()),
    }


def vendor_facts(namespace: str) -> Facts:
    vendor = default_registry.load().vendors[namespace]
    resolve(vendor.load)()
    entries = default_registry.bind().entries.values()
    binder = default_registry.binder
    assert binder is not None
    standings = {
        entry.name: standing
        for entry in entries
        if namespace_of(entry.name) == namespace and (standing := binder.standing(entry, vendor.device))
    }
    yield {
        "served": [name for name, standing in standings.items() if not (standing.cause or standing.mismatch)],
        "missing": [name for name, standing in standings.items() if standing.cause],
        "different": [name for name, standing in standings.items() if standing.mismatch],
    }


def _collect(position: int) -> Plugin:
    plugin, entry = discovery.discover()[position]
    plugin.collect(entry.load)
    return plugin


def _fault(plugin: Plugin) -> str | None:
    cause = plugin.cause
    return None if cause is None else str(cause) if isinstance(cause, PluginError) else chain_text(cause)
