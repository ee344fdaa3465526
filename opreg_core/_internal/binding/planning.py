"""Planned kernels: the op's checks and the kernel's choices are made once for each signature."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, dtype

from opreg_core._internal.binding._torch import schema_defaults
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.binding.tensors import map_tensors, tensors_in
from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel
from opreg_core.errors import ArgumentError
from opreg_core.targets import Target

_MOST_PLANS = 256
# Asking `isinstance(value, Tensor)` of these is slow.
_SCALARS = frozenset({type(None), bool, int, float, str, dtype})

Signature = Callable[[Iterable[Any]], object]


def planner(entry: Entry, kernel: Kernel, load: Callable[[Target], Function] | None = None) -> Function:
    """A function of a call that raises if the op refuses it, and else gives the kernel's plan or None."""
    load = load or (lambda target: load_target(target, f"a function of {entry.name}"))
    make = load(kernel.target)
    checker = entry.meta or (entry.portable if entry.op.traceable else None)
    check = load(checker.declaration.target) if checker else None
    # Without a meta the checks are those of the portable kernel, which must not write twice.
    spares = entry.meta is None and bool(entry.written)

    def plan(*args: Any, **kwargs: Any) -> Function | None:
        if check is not None:
            given, named = _cloned(args, kwargs) if spares else (args, kwargs)
            check(*given, **named)
        if any(one.is_neg() or one.is_conj() for one in tensors_in(*args, *kwargs.values())):
            return None
        found: Function | None = make(*args, **kwargs)
        return found

    return plan


def accepts(entry: Entry | None, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a kernel takes a call, as far as can be told without running it."""
    if kernel.supports and not load_target(kernel.supports, f"the supports of {kernel.op}")(*args, **kwargs):
        return False
    if entry is None or not kernel.planned:
        return True
    # A user may have named arguments that torch would pass by position.
    given = schema_defaults(entry.op.schema) | entry.schema.by_name(args, kwargs)
    if any(slot.name not in given for slot in entry.schema.arguments):
        return False
    positional = [given.pop(slot.name) for slot in entry.schema.arguments if not slot.keyword_only]
    try:
        return planner(entry, kernel)(*positional, **given) is not None
    except ArgumentError:
        return False


def running(plan: Function, otherwise: Function, signature: Signature | None) -> Function:
    """The kernel that runs each call's plan. What has none, or is handed back, goes to `otherwise`.

    Plans are kept by `signature`, which trusts the dispatcher to have resolved negated and conjugated views.
    """
    plans: dict[object, Function] = {}

    def run(*args: Any, **kwargs: Any) -> Any:
        key = signature and (
            (signature(args), *kwargs, signature(kwargs.values())) if kwargs else signature(args)
        )
        found = plans.get(key)
        if found is None:
            found = plan(*args, **kwargs) or otherwise
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            if signature:
                plans[key] = found
        result = found(*args, **kwargs)
        return otherwise(*args, **kwargs) if result is NotImplemented else result

    return run


def cpu_signature(values: Iterable[Any]) -> tuple[object, ...]:
    """For the CPU's slot, which no other device's tensor reaches."""
    return tuple(
        [
            (one, kind)
            if (kind := type(one)) in _SCALARS
            else (one.shape, one.stride(), one.dtype)
            if kind is Tensor or isinstance(one, Tensor)
            else cpu_signature(one)
            if kind is list
            else one
            for one in values
        ]
    )


def device_signature(values: Iterable[Any]) -> tuple[object, ...]:
    return *cpu_signature(values), *(one.device for one in tensors_in(*values))


def _cloned(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    return map_tensors(Tensor.clone, args), {
        name: map_tensors(Tensor.clone, one) for name, one in kwargs.items()
    }
