"""Judges a gradient by finite differences of the kernel, which need no help from autograd.

A difference is only as good as its step: a long one crosses kinks, and a short one drowns in rounding. So
each step's result comes with a bound on its error, and a gradient is wrong only if it lies well outside.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_core.declarations import Sample
from opreg_core.verification import variants

# As shares of the argument's size, the likeliest to settle the matter first.
_STEPS = (2**-9, 2**-13, 2**-6, 2**-3, 2**-18)
# An error bound below this share of the slope makes an agreement count.
_TIGHT = 0.05
# The share by which a slope that was measured on stairs may be off.
_ON_STAIRS = 0.25
_WIDER = (
    {torch.float16: torch.float64, torch.bfloat16: torch.float64, torch.float32: torch.float64},
    {torch.float16: torch.float32, torch.bfloat16: torch.float32},
)

Outputs = Mapping[str, Tensor]


class Slope(NamedTuple):
    """Along one direction: what the differences show, how far that may be off, and what the gradient says."""

    measured: float
    error: float
    claimed: float


class Ruling(NamedTuple):
    """Neither is set where the differences are too rough to tell."""

    confirmed: bool = False
    refuted: Slope | None = None


class Differences:
    """`run` gives a sample's differentiable outputs, and `weights` are the gradients that those receive."""

    def __init__(self, run: Callable[[Sample], Outputs], sample: Sample, weights: Outputs) -> None:
        self._run, self._labels = run, list(weights)
        self._sample = replace(sample, formats={})
        self._tensors = {id(tensor): tensor.detach() for tensor in variants.tensors_of(sample)}
        self._centre = self._outputs(self._sample)[0]
        self._widen()
        self._counted = self._centre.isfinite()
        self._weights = torch.cat([reals(weight) for weight in weights.values()])[self._counted]
        self.all_finite = bool(self._counted.all())

    def judge(self, of: Tensor, gradient: Tensor, direction: Tensor, rtol: float, atol: float) -> Ruling:
        """`of` is one of the sample's tensors. `gradient` and `direction` are flat, as `reals` makes them."""
        finite = gradient.nan_to_num(0, 0, 0)
        length = float(direction.norm())
        typical = root_mean_square(finite) * length

        def miss(slope: Slope) -> float:
            gap = abs(slope.measured - slope.claimed)
            allowed = rtol * (abs(slope.claimed) + typical) + atol * length
            return gap - allowed if math.isfinite(gap) else math.inf

        def confirms(slope: Slope, share: float) -> bool:
            return miss(slope) <= slope.error < share * max(abs(slope.measured), typical)

        slopes: dict[float, Slope] = {}
        for step in _STEPS:
            if (slope := self._slope(of, gradient, direction, step)) is None:
                continue
            if confirms(slope, _TIGHT / 10) and all(miss(other) <= other.error for other in slopes.values()):
                return Ruling(confirmed=True)
            slopes[step] = slope
        for step, slope in sorted(slopes.items(), key=lambda item: item[1].error):
            # Rounding inside a kernel makes stairs. A step that stays on one sees a clean but false slope,
            # and a longer one is off by more than its bound. They show in that the steps contradict each other.
            contradicting = [
                other_step
                for other_step, other in slopes.items()
                if miss(slope._replace(claimed=other.measured)) > slope.error + other.error
            ]
            margin = 2 * slope.error + _ON_STAIRS * max(abs(slope.measured), typical) * bool(contradicting)
            if miss(slope) > margin and step > max(contradicting, default=0):
                return Ruling(refuted=slope)
        if typical:
            return Ruling(any(confirms(slope, _TIGHT) for slope in slopes.values()))
        # A gradient of zero has no size of its own to hold the error against.
        long = [slope for step, slope in slopes.items() if step > _STEPS[0] and miss(slope) <= slope.error]
        return Ruling(any(not one.measured or one.error < _TIGHT * length for one in long))

    def _widen(self) -> None:
        """Take the widest floats in which the kernel still computes the same thing."""
        for wider in _WIDER:
            tensors = {key: one.to(wider.get(one.dtype, one.dtype)) for key, one in self._tensors.items()}

            def widened(value: Any, wider: Mapping[Any, Any] = wider) -> Any:
                return wider.get(value, value) if isinstance(value, torch.dtype) else value

            for other in (widened, lambda value: value):
                with suppress(Exception):
                    sample = variants.substituted(self._sample, {}, other)
                    centre = self._outputs(variants.substituted(sample, tensors))[0]
                    ours, theirs = (values.nan_to_num(0, 0, 0) for values in (centre, self._centre))
                    if (ours - theirs).norm() <= _TIGHT * theirs.norm():
                        self._sample, self._tensors, self._centre = sample, tensors, centre
                        return

    def _outputs(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """All values in a row, and how far each may have been rounded."""
        outputs = self._run(sample)
        parts = [reals(outputs[label]) for label in self._labels]
        return torch.cat(parts), torch.cat([part.abs() * _precision(part) for part in parts])

    def _slope(self, of: Tensor, gradient: Tensor, direction: Tensor, share: float) -> Slope | None:
        """None if a step leaves the op's domain."""
        tensor = self._tensors[id(of)]
        start = reals(tensor)
        step = share * 2.0 ** round(math.log2(root_mean_square(start) or 1))
        changes, claims, rounding = [], [], torch.zeros_like(self._weights)
        for way in (1, -1, 0.5, -0.5):
            moved = shifted(tensor, direction * (way * step))
            # The claim is for the step that was really taken, after rounding to the tensor's dtype.
            taken = (reals(moved) - start).nan_to_num(0, 0, 0)
            try:
                values, ulps = self._outputs(
                    variants.substituted(self._sample, self._tensors | {id(of): moved})
                )
                changes.append((values - self._centre)[self._counted] * self._weights / step)
            except Exception:
                return None
            rounding = rounding.maximum(ulps[self._counted] * self._weights.abs() / step)
            claims.append(float((gradient * taken)[taken != 0].sum()) / step)
        ahead, behind, near_ahead, near_behind = changes
        near = near_ahead - near_behind
        # Both vanish on a parabola. The first shows curvature beyond that, and the second a kink.
        roughness = (ahead - behind - 2 * near).abs() + (
            ahead + behind - 4 * (near_ahead + near_behind)
        ).abs()
        error = float((roughness - 4 * rounding).clamp(min=0).sum() + 2 * rounding.norm())
        moved_at_all = bool(taken.any())
        return (
            Slope(float(near.sum()), error, claims[2] - claims[3])
            if math.isfinite(error) and moved_at_all
            else None
        )


def reals(tensor: Tensor) -> Tensor:
    """The values in a float64 row on the CPU, two for each complex one."""
    tensor = tensor.detach().cpu()
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double().flatten()


def shifted(tensor: Tensor, by: Tensor) -> Tensor:
    """`by` is flat, as `reals` makes it."""
    by = torch.view_as_complex(by.view(-1, 2)) if tensor.is_complex() else by
    return variants.nudged(tensor, by.view(tensor.shape))


def root_mean_square(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).square().mean().sqrt()) if values.numel() else 0.0


def _precision(values: Tensor) -> float:
    """A kernel may compute in fewer bits than its result has, which shows in the values."""
    values = values.nan_to_num(0, 0, 0)
    narrow = (torch.bfloat16, torch.float16, torch.float32)
    holding = (dtype for dtype in narrow if torch.equal(values.to(dtype).double(), values))
    return torch.finfo(next(holding, torch.float64)).eps / 2
