"""Compares what two calls gave, in any dtype, and says where they differ most."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opreg_core.declarations import Sample
from opreg_core.dtypes import dtype_name
from opreg_core.verification.calls import copy_to, plain
from opreg_core.verification.devices import CPU
from opreg_core.verification.verdicts import Fault

# Room for another order of summation, or for rounding the other way. Other dtypes must be equal.
DEFAULT_RTOL = {
    "float64": 1e-10,
    "complex128": 1e-10,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
}


def require_same(
    got: Mapping[str, Any],
    expected: Mapping[str, Any],
    sample: Sample,
    peer: str,
    slack: Mapping[str, Tensor] | None = None,
) -> None:
    """`peer` names where `expected` came from. `slack` is how far single values may be off in any case."""
    if got.keys() != expected.keys():
        raise Fault(f"the number of results differs from {peer}")
    for label, value in got.items():
        if difference := _difference(value, expected[label], sample, (slack or {}).get(label)):
            raise Fault(f"{label} differs from {peer}: {difference}")


def describe(value: Any) -> str:
    return f"{dtype_name(value.dtype)} {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)


def distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return (_numbers(ours) - _numbers(theirs)).abs().double()


def _difference(got: Any, expected: Any, sample: Sample, slack: Tensor | None) -> str | None:
    if isinstance(got, float) and isinstance(expected, float):
        got, expected = (torch.tensor(number, dtype=torch.float64, device=CPU) for number in (got, expected))
    if describe(got) != describe(expected):
        return f"{describe(got)} against {describe(expected)}"
    if not isinstance(got, Tensor):
        return None
    got, expected = copy_to(got, CPU), copy_to(expected, CPU)
    if torch.equal(plain(got), plain(expected)):
        return None

    ours, theirs = _numbers(got), _numbers(expected)
    packed = ours.dtype == torch.uint8
    rtol, atol = (0.0, 0.0) if packed else _tolerances(theirs, expected.dtype, sample)
    if packed or (rtol == atol == 0 and not (got.is_floating_point() or got.is_complex())):
        wrong = plain(got) != plain(expected)
    else:
        wrong = ~torch.isclose(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
    if slack is not None and not packed:
        wrong &= ~(distance(got, expected) <= slack)
    if not wrong.any():
        return None
    gaps = (ours - theirs).abs().double().nan_to_num(torch.inf).where(wrong, -1.0)
    worst = tuple(int(index) for index in torch.unravel_index(gaps.argmax(), gaps.shape))
    bounds = f"off by more than rtol={rtol:.2g}, atol={atol:.2g}" if rtol or atol else "unequal"
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values are {bounds}; "
        f"at {list(worst)}, {ours[worst].item():.7g} against {theirs[worst].item():.7g}"
    )


def _numbers(tensor: Tensor) -> Tensor:
    """The values, widened; or the bytes of a dtype that torch cannot convert."""
    try:
        return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    except RuntimeError:
        return tensor.view(torch.uint8)


def _tolerances(expected: Tensor, dtype: torch.dtype, sample: Sample) -> tuple[float, float]:
    default = DEFAULT_RTOL.get(dtype_name(dtype), 0.0)
    rtol = default if sample.rtol is None else sample.rtol
    if sample.atol is not None:
        return rtol, sample.atol
    # A sum that cancels to near zero keeps the rounding error of its terms. The median ignores sentinels.
    sizes = expected.abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return rtol, rtol * float(sizes.median()) if sizes.numel() else 0.0
