"""`torch_npu.testing.testcase`: the vendor's base class for tests, with its rules of comparison."""

from __future__ import annotations

import os
import random
import sys
import unittest
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from opreg_sim.standins.common_utils import set_npu_device

__all__ = ["TestCase", "run_tests"]

# unittest and pytest then leave these frames out of a failure's traceback.
__unittest = True


def run_tests() -> None:
    unittest.main(argv=sys.argv)


class TestCase(unittest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: str

    def __init__(self, method_name: str = "runTest") -> None:
        super().__init__(method_name)

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Shapes and dtypes are equal, and few enough elements miss the tolerance."""
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            for left, right in zip(x, y, strict=False):
                self.assertRtolEqual(left, right, prec, prec16, auto_trans_dtype, message)
            return
        left, right = _on_host(x, like=y), _on_host(y, like=x)
        if auto_trans_dtype:
            left = left.to(right.dtype)
        if left.shape != right.shape:
            self._differ(f"shape error: {tuple(left.shape)} against {tuple(right.shape)}", message)
        if left.dtype != right.dtype:
            self._differ(f"dtype error: {left.dtype} against {right.dtype}", message)
        if miss := _relative_miss(
            left, right, prec16 if left.dtype.itemsize == 2 and left.is_floating_point() else prec
        ):
            self._differ(f"result error: {miss}", message)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str | None = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Numbers and tensors, on any device and inside containers, differ by `prec` at most."""
        if isinstance(prec, str):
            prec, message = None, prec
        tolerance = self.precision if prec is None else prec
        exact = self.exact_dtype if exact_dtype is None else exact_dtype
        if difference := _difference(x, y, tolerance, allow_inf, exact):
            self._differ(difference, message)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str | None = ""
    ) -> None:
        if isinstance(prec, str):
            prec, message = None, prec
        tolerance = self.precision if prec is None else prec
        if not _difference(x, y, tolerance, allow_inf=True, exact_dtype=False):
            self._differ(f"{x!r} equals {y!r} to within {tolerance}", message)

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, 10.0**-places if places else delta, msg, bool(allow_inf))

    def assertExpectedInline(self, actual: str, expect: str, skip: int = 0) -> None:
        self.assertMultiLineEqual(expect, actual)

    def _differ(self, how: str, message: str | None) -> None:
        self.fail(f"{how} : {message}" if message else how)


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _on_host(value: Any, like: object = None) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if _is_array(value):
        # A copy, since torch takes no negative strides.
        return torch.as_tensor(value.copy(), device="cpu")
    if isinstance(like, Tensor) and isinstance(value, Sequence):
        return torch.tensor(value, dtype=like.dtype, device="cpu")
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")


def _relative_miss(x: Tensor, y: Tensor, tolerance: float) -> str | None:
    if not x.is_floating_point() and torch.equal(x, y):
        return None
    if x.dtype in (torch.bool, torch.bfloat16):
        close = x == y if x.dtype == torch.bool else torch.isclose(x, y, rtol=tolerance, atol=tolerance)
        return None if close.all() else f"{int((~close).sum())} of {x.numel()} elements differ"
    if not x.is_floating_point() or x.dtype.itemsize == 1:
        x, y = x.double(), y.double()
    if not torch.equal(x.isnan(), y.isnan()):
        return "the NaNs are in different places"
    error = (x - y).abs().masked_fill(x.isnan(), 0)
    size = torch.maximum(x.abs(), y.abs()) + (6e-8 if x.dtype == torch.float16 else 1e-9)
    absolute, relative = (x.numel() - int((miss <= tolerance).sum()) for miss in (error, error / size))
    if min(absolute, relative) <= x.numel() * tolerance:
        return None
    return f"of {x.numel()} elements, {absolute} miss {tolerance} absolutely and {relative} relatively"


def _difference(x: Any, y: Any, tolerance: float, allow_inf: bool, exact_dtype: bool) -> str | None:
    """How two values differ, if they do."""
    pairs: Iterable[tuple[Any, Any]]
    if all(isinstance(value, Number) or _is_array(value) for value in (x, y)) and _is_numeric(x, y):
        return _numeric_difference(x, y, tolerance, allow_inf, exact_dtype)
    if isinstance(x, Mapping) and isinstance(y, Mapping):
        if x.keys() != y.keys():
            return f"the keys differ: {list(x)} against {list(y)}"
        pairs = ((x[key], y[key]) for key in x)
    elif all(isinstance(value, Iterable) and not isinstance(value, str | bytes | Set) for value in (x, y)):
        x, y = list(x), list(y)
        if len(x) != len(y):
            return f"the lengths differ: {len(x)} against {len(y)}"
        pairs = zip(x, y, strict=True)
    else:
        return None if x == y else f"{x!r} != {y!r}"
    return next(filter(None, (_difference(*pair, tolerance, allow_inf, exact_dtype) for pair in pairs)), None)


def _is_numeric(*values: Any) -> bool:
    """NumPy's arrays may also hold text or objects."""
    return all(getattr(getattr(value, "dtype", None), "kind", "f") in "biufc" for value in values)


def _numeric_difference(x: Any, y: Any, tolerance: float, allow_inf: bool, exact_dtype: bool) -> str | None:
    if isinstance(x, int) and isinstance(y, int):
        return None if abs(x - y) <= tolerance else f"{x} != {y}"
    left, right = _on_host(x), _on_host(y)
    if isinstance(x, Number) or isinstance(y, Number):
        left, right = left.squeeze(), right.squeeze()
    elif exact_dtype and left.dtype != right.dtype:
        return f"the dtypes differ: {left.dtype} against {right.dtype}"
    elif (
        isinstance(x, Tensor)
        and isinstance(y, Tensor)
        and not (x.is_cpu and x.is_floating_point() and x.itemsize < 4)
    ):
        # The first tensor sets the precision, unless it is a narrow float on the CPU.
        right = right.to(left.dtype)
    if left.shape != right.shape:
        return f"the shapes differ: {tuple(left.shape)} against {tuple(right.shape)}"
    left, right = (
        side.float() if side.is_floating_point() and side.itemsize == 1 else side for side in (left, right)
    )
    if not allow_inf and (left.isinf().any() or right.isinf().any()):
        return "there are infinite values, and allow_inf is not set"
    # Whole caches get compared, so spare them the wide copies where that is possible.
    if left.dtype == right.dtype and torch.equal(left, right):
        return None
    wide = torch.complex128 if left.is_complex() or right.is_complex() else torch.float64
    left, right = left.to(wide), right.to(wide)
    far = ~torch.isclose(left, right, rtol=0, atol=tolerance, equal_nan=True)
    if not far.any():
        return None
    worst = float((left - right)[far].abs().max())
    return f"{int(far.sum())} of {far.numel()} values differ by more than {tolerance}, by up to {worst}"
