"""The questions that users ask of the process's registry."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from opreg_core import Backend
from opreg_core._internal.registry import default_registry
from opreg_core.services import declared

if TYPE_CHECKING:
    from opreg_core.reports import Description, PluginInfo
    from opreg_core.verification.plan import Names
    from opreg_core.verification.results import Report


def list_ops(pattern: str = "*", *, plugin: str | None = None) -> list[str]:
    """The sorted names, without overloads, of the ops that match a glob and come from `plugin`."""
    return default_registry.bind().names(pattern, plugin=plugin)


def list_plugins() -> list[PluginInfo]:
    """Every plugin by name, whether it is loaded, failed or disabled."""
    from opreg_core._internal import queries

    return queries.plugins(default_registry)


def list_backends() -> list[str]:
    """The sorted names that plugins add to `torch.compile(backend=...)`."""
    return sorted(backend.name for backend in declared(Backend))


def describe(name: str) -> Description:
    """An op's schemas, doc, plugin, kernels and limits, and whose meta functions are active."""
    from opreg_core._internal import queries

    return queries.describe(default_registry, name)


def prefer(provider: str, *others: str) -> AbstractContextManager[None]:
    """Inside the `with` block, these providers go first wherever they have a kernel, in every thread."""
    return default_registry.prefer(provider, *others)


def verify(
    pattern: str = "*",
    device: object = "cpu",
    *,
    plugin: str | None = None,
    checks: Names = None,
    backends: Names = None,
    thorough: bool = False,
) -> Report:
    """Check ops on their samples, as `opreg verify` does. The report is true if nothing failed."""
    from opreg_core.verification import engine, plan

    chosen = plan.make_plan(device, checks, backends, thorough)
    return engine.verify(default_registry, pattern, chosen, plugin=plugin)
