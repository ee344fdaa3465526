"""`torch_npu.testing.decorator`: one test for each dtype and storage format."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import product
from typing import Any

import torch

__all__ = ["Dtypes", "Formats", "instantiate_tests"]


class Formats:
    _attribute = "formats"

    def __init__(self, *args: Any) -> None:
        if not args:
            raise RuntimeError(f"{type(self).__name__} needs at least one value.")
        self.args = args

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        setattr(fn, self._attribute, self.args)
        return fn


class Dtypes(Formats):
    _attribute = "dtypes"

    def __init__(self, *args: torch.dtype) -> None:
        if not all(isinstance(arg, torch.dtype) for arg in args):
            raise RuntimeError(f"Dtypes takes torch's dtypes, got {args}.")
        super().__init__(*args)


def instantiate_tests(arg: Any = None, **kwargs: object) -> Any:
    for name, test in list(vars(arg).items()):
        axes = {axis: getattr(test, f"{axis}s") for axis in ("dtype", "format") if hasattr(test, f"{axis}s")}
        if axes:
            delattr(arg, name)
            for values in product(*axes.values()):
                title = "_".join([name, *(str(value).removeprefix("torch.") for value in values)])
                setattr(arg, title, _case(test, dict(zip(axes, values, strict=True))))
    return arg


def _case(test: Callable[..., Any], chosen: dict[str, Any]) -> Callable[..., Any]:
    """A value goes to the parameter whose name holds its axis, as `npu_format` holds `format`."""
    names = inspect.signature(test).parameters
    arguments = {name: value for name in names for axis, value in chosen.items() if axis in name}
    if "device" in names:
        arguments["device"] = "npu"
    return wraps(test)(lambda self: test(self, **arguments))
