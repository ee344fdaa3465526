"""What a plugin's kernels, backends and Python functions may ask of the running registry."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from opreg_core._internal.registry import Handle, default_registry
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.declarations import Cure, Limit
from opreg_core.errors import NoKernelError, chain_text
from opreg_core.fallback import report_fallback
from opreg_core.limits import broken_limits
from opreg_core.schema import namespace_of
from opreg_core.settings import is_strict

if TYPE_CHECKING:
    from opreg_core._internal.binding.binder import Binder
    from opreg_core.reports import Explanation

T = TypeVar("T")

__all__ = [
    "catalogue",
    "declared",
    "diagnose",
    "ensure_registered",
    "explain",
    "get_op",
    "has_other_schema",
    "is_strict",
    "kernel_function",
    "refusals",
    "register_plugin",
    "registry_name",
    "report_fallback",
    "traced_op",
    "vendor_is_loaded",
]


def ensure_registered() -> None:
    """Do what `import opreg` does. Calling it again is cheap."""
    default_registry.bind()
    default_registry.raise_if_strict()


def register_plugin(plugin: object, name: str | None = None) -> Handle:
    """Register a module or object that has hook implementations. The handle's `undo()` takes it out again.

    A plugin that is at fault raises `PluginError`, and nothing of it stays. One whose `name` starts
    with "_" is left out of listings.
    """
    default_registry.bind()
    return default_registry.register(plugin, name)


def catalogue() -> Catalogue:
    """All declarations, as they stand now. This does not import torch."""
    return default_registry.load()


def declared(kind: type[T]) -> list[T]:
    """Every working plugin's declarations of one kind, such as `Converter`."""
    return [owned.declaration for owned in catalogue().declared(kind)]


def get_op(name: str) -> Any:
    """torch's own object for "ns::op" (`torch.ops.ns.op`) or for "ns::op.overload"."""
    _make_ready(name)
    from opreg_core._internal.binding.lookup import find_op

    return find_op(name)


def _make_ready(name: str) -> None:
    _entry(name)
    _binder().open(namespace_of(name))


# What `torch.compiler.assume_constant_result` does, without importing Dynamo: a trace runs it as it is.
vars(_make_ready)["_dynamo_marked_constant"] = True


def explain(
    name: str,
    device: object = "cpu",
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Explanation:
    """Say which provider will run an op on a device, and why each other one will not.

    Given a call's arguments, it also asks the kernels whether they support that call.
    """
    from opreg_core._internal import queries

    return queries.explain(default_registry, name, device, args, kwargs)


def registry_name(overload: object) -> str | None:
    """The registry's name for a graph node's target, seeing through repaired twins; None for other ops."""
    return _binder().registry_name(overload)


def traced_op(name: str) -> Any:
    """The overload that stands for a registry overload in functional graphs: its repaired twin, or itself."""
    return _binder().traced_op(_entry(name))


def vendor_is_loaded(namespace: str) -> bool:
    """Whether the vendor's library owns a namespace. Asking counts as the namespace's first use."""
    return _binder().vendor_is_loaded(namespace)


vars(vendor_is_loaded)["_dynamo_marked_constant"] = True


def has_other_schema(name: str) -> bool:
    """Whether the vendor's installed library gives an op other arguments or defaults than its plugin does."""
    return _binder().has_other_schema(name)


def kernel_function(name: str, provider: str) -> Callable[..., Any]:
    """One provider's kernel for an overload, to call without the dispatcher. It names the op in errors."""
    entry = _entry(name)
    for owned in entry.kernels:
        if owned.declaration.provider == provider:
            _binder().open(namespace_of(name))
            return _binder().ops[entry.name].standalone(owned.declaration)
    raise NoKernelError(f"{entry.name} has no kernel from provider {provider!r}.")


def refusals(
    name: str, chip: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> list[Limit]:
    """The declared limits that a well-formed call of an overload breaks on a chip."""
    entry = _entry(name)
    if not entry.op.limits:
        return []
    return broken_limits(entry, chip, _binder().all_arguments(entry, args, kwargs or {}))


def diagnose(error: BaseException | str) -> Cure | None:
    """The first declared `Cure` that matches an error or any of its causes."""
    return catalogue().diagnose(error if isinstance(error, str) else chain_text(error))


def _entry(name: str) -> Entry:
    _binder()
    return default_registry.bind().overloads(name)[0]


def _binder() -> Binder:
    return default_registry.require_binder()
