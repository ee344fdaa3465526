"""The thin layers around a plugin's functions. A call pays for each, so they do the least that they can."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, is_grad_enabled

from opreg_core._internal.binding import _torch, refusal
from opreg_core._internal.binding._torch import any_autocast_enabled, any_requires_grad, forward_mode
from opreg_core._internal.binding.cell import Cell, Function
from opreg_core._internal.binding.tensors import map_tensors, pack, spread, tensors_in
from opreg_core.catalogue import Entry
from opreg_core.errors import ArgumentError


def device_kernel(entry: Entry, cell: Cell) -> Function:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        try:
            if any_autocast_enabled():
                # Autocast would change the precision and the dtypes inside a portable kernel.
                with _torch.autocast_disabled():
                    return kernel(*args, **kwargs)
            if forward_mode["_current_level"] >= 0:
                refusal.refuse_tangents(entry, args, kwargs)
            if is_grad_enabled() and any_requires_grad(*args, **kwargs):
                return refusal.run_without_backward(entry, cell.run, args, kwargs)
            return cell.run(*args, **kwargs)
        except ArgumentError as error:
            error.op = error.op or entry.label
            raise

    return _torch.hide_from_dynamo(kernel)


def transparent(entry: Entry, cell: Cell) -> Function:
    """For a meta, or a kernel that autograd and tracers are to see through."""

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            if any_autocast_enabled():
                with _torch.autocast_disabled():
                    return cell.run(*args, **kwargs)
            return cell.run(*args, **kwargs)
        except ArgumentError as error:
            error.op = error.op or entry.label
            raise

    return _torch.hide_from_dynamo(function)


def counting_writes(entry: Entry, kernel: Function) -> Function:
    """Autograd notices an overwritten tensor by its version, which a write to raw memory does not raise."""
    names = [slot.name for slot in entry.schema.arguments]
    places = [(names.index(name), name) for name in entry.written]

    def run(*args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        for place, name in places:
            value = args[place] if place < len(args) else kwargs.get(name)
            _torch.increment_versions([value] if type(value) is Tensor else tensors_in(value))
        return result

    return run


def detaching_constants(entry: Entry, kernel: Function) -> Function:
    constant, count = entry.op.non_differentiable, len(entry.schema.results)

    def detached(tensor: Tensor) -> Tensor:
        followed = forward_mode["_current_level"] >= 0 or _torch.requires_grad_at_any_level(tensor)
        return tensor.detach() if followed else tensor

    def run(*args: Any, **kwargs: Any) -> Any:
        results = spread(kernel(*args, **kwargs), count)
        return pack(
            map_tensors(detached, one) if place in constant else one for place, one in enumerate(results)
        )

    return run


def with_defaults(entry: Entry, defaults: Mapping[str, Any], function: Function) -> Function:
    """torch leaves out what equals the installed schema's default, which may not be the function's."""
    positional = [slot.name for slot in entry.schema.arguments if not slot.keyword_only]
    keywords = {name: value for name, value in defaults.items() if name not in positional}

    def run(*args: Any, **kwargs: Any) -> Any:
        return function(*args, *(defaults[name] for name in positional[len(args) :]), **keywords | kwargs)

    return run
