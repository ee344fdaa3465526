"""Gives the interpreter true bfloat16 and float8 numbers. Left alone, it computes on their raw bits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton import _utils
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

from opreg_sim.errors import NotSimulatedError, not_simulated

_NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "int1": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
    **{f"fp{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{name: np.dtype(name) for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
_ADDRESS = np.dtype(np.uint64)


def numpy_dtype(kind: Any) -> np.dtype[Any]:
    scalar = kind.scalar
    if scalar.is_ptr():
        return _ADDRESS
    if scalar.name not in _NUMPY_DTYPES:
        raise NotSimulatedError(f"{not_simulated(f'The Triton type {scalar}')}.")
    return _NUMPY_DTYPES[scalar.name]


def block(values: Any, dtype: Any) -> Any:
    """A Triton tensor of numpy's values. No dimensions make a scalar."""
    data = np.asarray(values).astype(numpy_dtype(dtype))
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def widened(handle: Any) -> Any:
    """The values, with narrow floats as float32: numpy would round each partial sum."""
    is_narrow = handle.dtype.is_floating() and handle.dtype.primitive_bitwidth < 32
    return handle.data.astype(np.float32) if is_narrow else handle.data


class _Builder(InterpreterBuilder):  # type: ignore[misc]
    def get_bf16(self, value: float) -> Any:
        return block(value, tl.bfloat16).handle

    def cast_impl(self, source: Any, kind: Any) -> Any:
        return TensorHandle(widened(source).astype(numpy_dtype(kind)), kind.scalar)

    def create_fp_to_fp(self, source: Any, kind: Any, rounding: Any) -> Any:
        nearest = self.cast_impl(source, kind)
        if rounding == ir.ROUNDING_MODE.RTZ:
            # One less in the bits is one step towards zero. A NaN here stands for an overflow.
            exact = np.abs(widened(source))
            overshot = ~(np.abs(widened(nearest)) <= exact) & ~np.isnan(exact)
            nearest.data.view(f"u{nearest.data.itemsize}")[overshot] -= 1
        return nearest

    def binary_op(self, left: Any, right: Any, op: Any) -> Any:
        result = super().binary_op(left, right, op)
        if result.data.dtype == bool:
            # A comparison that keeps its operands' type turns into floats when it is broadcast.
            result.dtype = tl.int1
        return result

    def create_dot(self, left: Any, right: Any, start: Any, *precision: Any) -> Any:
        total = widened(start)
        total = total + np.matmul(widened(left), widened(right), dtype=total.dtype)
        return TensorHandle(total.astype(start.data.dtype), start.dtype.scalar)


def _sum(self: Any, values: Any) -> Any:
    return block(np.sum(widened(values.handle), axis=self.axis, keepdims=self.keep_dims), values.dtype)


def _cumsum(self: Any, values: Any) -> list[Any]:
    return [block(np.cumsum(widened(values.handle), axis=self.axis), values.dtype)]


def _arange(start: int, end: int) -> Any:
    if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= 2**31):
        raise ValueError(f"arange needs constexpr bounds with 0 <= start < end, got {start!r} and {end!r}")
    return block(np.arange(start, end), tl.int32)


def install() -> None:
    interpreter._get_np_dtype = numpy_dtype
    builder = interpreter.interpreter_builder
    builder.__class__ = _Builder
    # The interpreter computes these checks and then ignores them.
    builder.options = replace(builder.options, sanitize_overflow=False)
    ReduceOps.sum, ScanOps.cumsum = _sum, _cumsum
    # On Ascend a block may have any size.
    _utils.is_power_of_two = lambda size: True
    interpreter.interpreter_semantic.arange = _arange
