"""Finds the tensors in arguments and results. torch's pytrees would do, at several times the cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor


def tensors_in(*values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(*value)
    return found


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [map_tensors(function, item) for item in value]
    return function(value) if isinstance(value, Tensor) else value


def is_differentiable(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def device_type(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Whose kernel a call goes to: CPU tensors beside another device's do not count."""
    return next((one.device.type for one in tensors_in(*args, *kwargs.values()) if not one.is_cpu), "cpu")


def pack(results: Iterable[Any]) -> Any:
    """Results as a kernel returns them: None, the only one, or a tuple."""
    values = tuple(results)
    return values if len(values) > 1 else next(iter(values), None)


def spread(result: Any, count: int) -> Sequence[Any]:
    """The inverse of `pack`."""
    return [result][:count] if count < 2 else result
