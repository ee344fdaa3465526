"""`torch_npu.testing.decorator`: one test for each dtype and storage format."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import product
from typing import Any

import torch

__all__ = ["Dtypes", "Formats", "instantiate_ops_tests", "instantiate_tests"]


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
                setattr(arg, _title(name, *values), _case(test, dict(zip(axes, values, strict=True))))
    return arg


def instantiate_ops_tests(op_db: Sequence[Any]) -> Callable[[type], type]:
    """Each test becomes one for each op, dtype and format. An op has `dtypesIfNPU` and `formats`."""

    def instantiate(cls: type) -> type:
        for name in [name for name in dir(cls) if name.startswith("test_")]:
            test = getattr(cls, name)
            for op in op_db:
                formats = test.formats if hasattr(test, "formats") else op.formats
                for dtype, code in product(_dtypes_of(test, op), formats):
                    case = _bound(test, {"dtype": dtype, "npu_format": code, "op": op})
                    for decorate in op.get_decorators(cls.__name__, name, "cpu", dtype, {}):
                        case = decorate(case)
                    setattr(cls, _title(name, op.name, dtype, code), case)
            delattr(cls, name)
        return cls

    return instantiate


def _dtypes_of(test: Any, op: Any) -> list[torch.dtype]:
    if "test_variant_consistency_eager" in test.__name__:
        return [torch.float32] if torch.float32 in op.dtypesIfNPU else list(op.dtypesIfNPU)[-1:]
    return list(test.dtypes if hasattr(test, "dtypes") else op.dtypesIfNPU)


def _title(*parts: object) -> str:
    return "_".join(str(part).removeprefix("torch.") for part in parts)


def _case(test: Callable[..., Any], chosen: dict[str, Any]) -> Callable[..., Any]:
    """A value goes to the parameter whose name holds its axis, as `npu_format` holds `format`."""
    names = inspect.signature(test).parameters
    arguments = {name: value for name in names for axis, value in chosen.items() if axis in name}
    if "device" in names:
        arguments["device"] = "npu"
    return _bound(test, arguments)


def _bound(test: Callable[..., Any], arguments: dict[str, Any]) -> Callable[..., Any]:
    return wraps(test)(lambda self: test(self, **arguments))
