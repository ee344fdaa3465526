"""What triton-ascend adds to the language, and a libdevice: the interpreter's own returns None."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from inspect import isfunction
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.interpreter import interpreter_semantic as semantic

from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.standins.modules import stand_in
from opreg_sim.triton_adapter.numerics import block, numpy_dtype, widened

_SAME_IN_NUMPY = (
    *("abs", "floor", "ceil", "trunc", "rint", "sqrt", "cbrt", "hypot", "fmod", "copysign", "pow"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "isnan", "isinf", "signbit"),
    *(
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "asin",
        "acos",
        "atan",
        "atan2",
        "asinh",
        "acosh",
        "atanh",
    ),
)
_MATHS = {name: getattr(np, name) for name in _SAME_IN_NUMPY} | {
    "nearbyint": np.rint,
    "finitef": np.isfinite,
    "fast_expf": np.exp,
    "fast_logf": np.log,
    "fast_dividef": np.divide,
    "div_rn": np.divide,
}


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    if len(operands) == 2:
        operands = semantic.binary_op_type_checking_impl(*map(tl.core._unwrap_if_constexpr, operands))
    first, *others = map(semantic.to_tensor, operands)
    values = function(*(widened(tensor.handle) for tensor in (first, *others)))
    if values.dtype.kind == "f" and not first.dtype.is_floating():
        raise TypeError(f"{function.__name__} needs floats, got {first.dtype}")
    return block(
        values if first.type.is_block() else values[0], tl.int1 if values.dtype == bool else first.dtype
    )


def _refuse(name: str, *operands: Any) -> NoReturn:
    raise NotSimulatedError(f"{not_simulated(f'libdevice.{name}')}.")


def _window(whole: Any, offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    window = []
    for length, *numbers in zip(whole.handle.data.shape, offsets, sizes, strides, strict=True):
        offset, size, stride = map(operator.index, numbers)
        last = offset + (size - 1) * stride
        if not (0 <= offset <= last < length and stride > 0):
            raise IndexError(f"{size} elements from {offset}, {stride} apart, do not fit in {length}")
        window.append(slice(offset, last + 1, stride))
    return tuple(window)


def extract_slice(ful: Any, offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    return block(ful.handle.data[_window(ful, offsets, sizes, strides)], ful.dtype)


def insert_slice(
    ful: Any, sub: Any, offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]
) -> Any:
    if sub.dtype != ful.dtype:
        raise TypeError(f"insert_slice cannot put {sub.dtype} into {ful.dtype}")
    result = block(ful.handle.data, ful.dtype)
    window = result.handle.data[_window(ful, offsets, sizes, strides)]
    window[...] = sub.handle.data.reshape(window.shape)
    return result


def get_element(src: Any, indice: Sequence[Any]) -> Any:
    ones = [1] * len(indice)
    return block(src.handle.data[_window(src, indice, ones, ones)].reshape(()), src.dtype)


def sort(ptr: Any, dim: int = -1, descending: bool = False) -> Any:
    ascending = np.sort(widened(ptr.handle), axis=operator.index(dim))
    return block(np.flip(ascending, operator.index(dim)) if descending else ascending, ptr.dtype)


def _with_overflow_mode(cast: Callable[..., Any]) -> Callable[..., Any]:
    def cast_on_ascend(input: Any, dtype: Any, *args: Any, overflow_mode: Any = None, **kwargs: Any) -> Any:
        if overflow_mode not in (None, "trunc", "saturate"):
            raise ValueError(f"overflow_mode must be 'trunc' or 'saturate', got {overflow_mode!r}")
        if overflow_mode == "saturate" and dtype.is_int():
            if dtype.primitive_bitwidth > 32:
                raise NotSimulatedError(f"{not_simulated(f'A saturating cast to {dtype}')}.")
            bounds = np.iinfo(numpy_dtype(dtype))
            input = tl.clamp(cast(input, tl.float64), float(bounds.min), float(bounds.max))
        return cast(input, dtype, *args, **kwargs)

    return cast_on_ascend


def install() -> None:
    maths = {name: partial(_apply, function) for name, function in _MATHS.items()}
    for name in [name for name, member in vars(libdevice).items() if isfunction(member)]:
        setattr(libdevice, name, maths.get(name, partial(_refuse, name)))
    tl.cast = _with_overflow_mode(tl.cast)
    tl.tensor.cast = tl.tensor.to = _with_overflow_mode(tl.tensor.to)
    extension = {function.__name__: function for function in (extract_slice, insert_slice, get_element, sort)}
    modules: dict[str, dict[str, Any]] = {
        "cann": {},
        "cann.extension": {**extension, "scope": lambda **hints: nullcontext()},
        "cann.libdevice": maths,
    }
    for name, members in modules.items():
        full_name = f"triton.language.extra.{name}"
        parent, _, child = full_name.rpartition(".")
        sys.modules[full_name] = vars(sys.modules[parent])[child] = stand_in(full_name, members)
