"""Planned kernels: the op's checks and the kernel's choices are made once for each signature."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.binding.tensors import map_tensors, tensors_in
from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel
from opreg_core.errors import ArgumentError
from opreg_core.targets import Target

_MOST_PLANS = 256
# Asking `isinstance(value, Tensor)` of these is slow, since it goes through a metaclass.
_SCALARS = frozenset({type(None), bool, int, float, str})


def planner(entry: Entry, kernel: Kernel, load: Callable[[Target], Function] | None = None) -> Function:
    """A function of a call that raises if the op refuses it, and else gives the kernel's plan or None."""
    load = load or (lambda target: load_target(target, f"a function of {entry.name}"))
    make = load(kernel.target)
    checker = entry.meta or (entry.portable if entry.op.traceable else None)
    check = checker and load(checker.declaration.target)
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
    try:
        return not (entry and kernel.planned) or planner(entry, kernel)(*args, **kwargs) is not None
    except ArgumentError:
        return False


def remembering(plan: Function, otherwise: Function) -> Function:
    """The kernel that runs each call's plan. What has none, or is handed back, goes to `otherwise`."""
    plans: dict[object, Function] = {}

    def run(*args: Any, **kwargs: Any) -> Any:
        key = (_signature(args), *kwargs, _signature(kwargs.values())) if kwargs else _signature(args)
        found = plans.get(key)
        if found is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            found = plans[key] = plan(*args, **kwargs) or otherwise
        result = found(*args, **kwargs)
        return otherwise(*args, **kwargs) if result is NotImplemented else result

    return run


def _signature(values: Iterable[Any]) -> tuple[object, ...]:
    return tuple(
        [
            (one.shape, one.stride(), one.dtype, one.device, one.is_neg(), one.is_conj())
            if (kind := type(one)) is Tensor or (kind not in _SCALARS and isinstance(one, Tensor))
            else _signature(one)
            if kind is list
            else (one, kind)
            for one in values
        ]
    )


def _cloned(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    return map_tensors(Tensor.clone, args), {
        name: map_tensors(Tensor.clone, one) for name, one in kwargs.items()
    }
