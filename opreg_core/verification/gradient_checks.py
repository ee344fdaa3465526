"""Holds an op's gradients against autograd through its portable kernel, and against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from opreg_core._internal.binding.backward import unreturned_writes
from opreg_core.declarations import Sample
from opreg_core.dtypes import dtype_name
from opreg_core.errors import NoBackwardError
from opreg_core.verification import _torch, variants
from opreg_core.verification.calls import Argument, Call, each_result, prepare, takes_gradient
from opreg_core.verification.compare import DEFAULT_RTOL, require_same
from opreg_core.verification.devices import CPU
from opreg_core.verification.differences import Differences, Ruling, reals, root_mean_square, shifted
from opreg_core.verification.trial import Trial
from opreg_core.verification.verdicts import Fault, Skip

_LEAST_RTOL = 2e-4
# So many random elements of an argument are moved one by one, as are its first and its last.
_SINGLES = 6


def check_backward(trial: Trial) -> None:
    require_backward_within_limits(trial)
    gradients = _Gradients(trial)
    if not trial.sample.exact_backward:
        raise Skip("the sample says that the backward is not the exact derivative")
    if not trial.is_comparable(trial.active):
        raise Skip("the device draws other random numbers than the CPU")
    with trial.preferring(trial.reference, CPU):
        unsettled = [argument.label for argument in gradients.inputs if not gradients.settle(argument)]
    if unsettled:
        raise Skip(
            f"autograd cannot follow the kernel, and finite differences are too rough to judge the gradient "
            f"of {unsettled[0]}. Add a float32 sample away from jumps"
        )


def require_backward_within_limits(trial: Trial) -> None:
    """A chip may take a call, and not the calls that its backward makes."""
    if not trial.subject.chip:
        return
    try:
        with _torch.Watching(trial.subject.require_within_limits):
            _Gradients(trial)
    except Skip:
        raise
    except Exception:
        # The check itself meets any other error again, unwatched.
        return


def gradient_inputs(call: Call) -> list[Argument]:
    """Those that the sample marks, or else each positional float tensor."""
    marked = [argument for argument in call.tensors if argument.original.requires_grad]
    positional = [slot.name for slot in call.entry.schema.arguments if not slot.keyword_only]
    floats = [one for one in call.tensors if takes_gradient(one.tensor) and one.name in positional]
    chosen = marked or floats
    if not chosen:
        raise Skip("no argument of the sample can have a gradient")
    return list({id(one.tensor): one for one in reversed(chosen)}.values())[::-1]


class _Gradients:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        outputs = _outputs(trial.outcome(trial.active))
        if not outputs:
            raise Skip("no result of the sample can have a gradient")
        generator = torch.Generator().manual_seed(0)
        self._weights = {label: _weights_for(output, generator) for label, output in outputs.items()}
        self.inputs = gradient_inputs(trial.fresh())
        try:
            self._declared = self._through(trial.fresh(), trial.op)
        except NoBackwardError as error:
            # Unless the sample asks for it, a buffer that is only filled needs no gradient.
            needed = [
                one
                for one in self.inputs
                if one.original.requires_grad or one.name not in trial.entry.written
            ]
            if len(needed) in (0, len(self.inputs)):
                hint = "Mark the sample's tensors that have a gradient with requires_grad"
                raise Fault(f"{error} {hint}") from None
            self.inputs = needed
            self._declared = self._through(trial.fresh(), trial.op)

    def settle(self, argument: Argument) -> bool:
        """Whether the argument's gradient was shown to be right. One that is shown to be wrong raises."""
        label = argument.label
        declared, followed = self._declared[label], self._followed.get(label)
        mismatch = self._mismatch(label)
        agreed = followed is not None and mismatch is None
        if self._trial.entry.op.backward is None or not declared.numel():
            # Autograd through a traceable kernel is the op's gradient by definition.
            if mismatch:
                raise mismatch
            return True

        confirmed = followed is not None
        for direction in self._directions(argument, agreed):
            ruling = self._judge(argument, declared, direction)
            confirmed |= ruling.confirmed
            # Flat stairs with a slope on which both agree are a straight-through estimator.
            if (slope := ruling.refuted) and not (agreed and slope.measured == 0):
                raise mismatch or Fault(
                    f"the gradient of {label} differs from finite differences of the {self._trial.reference} "
                    f"kernel: along one direction it is {slope.claimed:.5g}, against {slope.measured:.5g} "
                    f"+- {slope.error:.1g}"
                )
        if mismatch and not (self._autograd_is_wrong(argument) or self._agrees_nearby(argument)):
            raise mismatch
        return confirmed

    def _through(self, call: Call, function: Callable[..., Any]) -> dict[str, Tensor]:
        wanted = {argument.label for argument in self.inputs}
        leaves = {one.label: one.tensor.requires_grad_() for one in call.tensors if one.label in wanted}
        # Autograd lets nothing overwrite a leaf.
        written = [one.tensor for one in call.tensors if one.name in call.entry.written]
        copies = {id(tensor): tensor.clone() for tensor in written if tensor.requires_grad}
        call.args, call.kwargs = _torch.tree_map_only(
            Tensor, lambda tensor: copies.get(id(tensor), tensor), (call.args, call.kwargs)
        )
        outputs = {label: one for label, one in _outputs(call.run(function)).items() if one.requires_grad}
        if not outputs:
            return {label: torch.zeros_like(leaf) for label, leaf in leaves.items()}
        weights = [self._weights[label].to(output.device) for label, output in outputs.items()]
        found = torch.autograd.grad(
            list(outputs.values()), list(leaves.values()), weights, materialize_grads=True
        )
        return dict(zip(leaves, found, strict=True))

    @cached_property
    def _followed(self) -> dict[str, Tensor]:
        """What autograd finds through the bare kernel. All zeros may only mean that it lost the trail."""
        trial = self._trial
        kernel = trial.candidate(trial.reference, CPU).kernel
        if kernel is None:
            return {}

        def bare(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = _torch.dispatcher_arguments(trial.op, args, kwargs)
            return trial.bare_kernel(kernel)(*args, **kwargs)

        with suppress(Exception):
            found = self._through(trial.fresh(CPU), bare)
            return {label: gradient for label, gradient in found.items() if gradient.any()}
        return {}

    def _mismatch(self, label: str) -> Fault | None:
        if label in self._followed:
            got, expected = (
                {f"the gradient of {label}": one[label]} for one in (self._declared, self._followed)
            )
            try:
                require_same(
                    got, expected, self._trial.sample, f"autograd through the {self._trial.reference} kernel"
                )
            except Fault as fault:
                return fault
        return None

    @cached_property
    def _differences(self) -> Differences:
        trial = self._trial

        def run(sample: Sample) -> dict[str, Tensor]:
            return _outputs(prepare(trial.entry, sample, CPU).run(trial.op))

        return Differences(run, trial.sample, self._weights)

    def _judge(self, argument: Argument, gradient: Tensor, direction: Tensor) -> Ruling:
        sample = self._trial.sample
        dtypes = {tensor.dtype for tensor in (gradient, *self._weights.values())}
        rounding = max(DEFAULT_RTOL.get(dtype_name(dtype), 0) for dtype in dtypes)
        rtol = max(sample.rtol or 0, rounding, _LEAST_RTOL)
        ruling = self._differences.judge(
            argument.original, reals(gradient), direction, rtol, sample.atol or 0
        )
        if (slope := ruling.refuted) and abs(slope.measured) <= 2 * slope.error:
            # A gradient that cancels to zero keeps the rounding of terms as large as the others.
            largest = max(1.0, *(root_mean_square(reals(other)) for other in self._declared.values()))
            if abs(slope.claimed) <= rounding * largest * float(direction.abs().sum()):
                return Ruling(confirmed=True)
        return ruling

    def _directions(self, argument: Argument, agreed: bool) -> Iterator[Tensor]:
        """Along its own signs a wrong factor shows best, and along random ones what the gradient lacks."""
        gradient = reals(self._declared[argument.label])
        excused = agreed or not self._differences.all_finite
        usable = gradient.isfinite() if excused else torch.ones_like(gradient)
        generator = torch.Generator().manual_seed(1)
        ways = [gradient.nan_to_num().sign(), *(variants.random_signs(gradient, generator) for _ in range(2))]
        if not agreed:
            others = torch.randperm(len(gradient), generator=generator, device=CPU)[:_SINGLES].tolist()
            places = torch.arange(len(gradient), device=CPU)
            ways += [(places == place).double() for place in {0, len(gradient) - 1, *others}]
            ways += [self._disputed(argument)] if argument.label in self._followed else []
        return (way * usable for way in ways if (way * usable).any())

    def _disputed(self, argument: Argument) -> Tensor:
        """The direction in which the backward and autograd are furthest apart."""
        gaps = (reals(self._declared[argument.label]) - reals(self._followed[argument.label])).nan_to_num()
        gaps = gaps.where(reals(self._followed[argument.label]).isfinite(), torch.finfo(torch.float64).max)
        return gaps.sign() * (gaps.abs() >= gaps.abs().max() / 4)

    def _autograd_is_wrong(self, argument: Argument) -> bool:
        """As it is where it sees only a part of the kernel."""
        way = self._disputed(argument)
        ours, theirs = (
            self._judge(argument, one[argument.label], way) for one in (self._declared, self._followed)
        )
        return ours.confirmed and theirs.refuted is not None

    def _agrees_nearby(self, argument: Argument) -> bool:
        """On a kink, two different gradients can both be right."""
        values = reals(argument.original)
        if not reals(self._declared[argument.label]).isfinite().all():
            return False
        noise = torch.rand(values.shape, generator=torch.Generator().manual_seed(2), device=CPU) - 0.5
        moved = shifted(argument.original, noise.double() * (root_mean_square(values) or 1) / 8)
        sample = variants.substituted(self._trial.sample, {id(argument.original): moved})
        with suppress(Exception):
            nearby = _Gradients(Trial(self._trial.subject, sample))
            return argument.label in nearby._followed and nearby._mismatch(argument.label) is None
        return False


def _outputs(call: Call) -> dict[str, Tensor]:
    """The results that carry a gradient, and after them the written arguments that are not returned."""
    arguments = call.entry.schema.by_name(call.args, call.kwargs)
    results = each_result(call.entry, call.returned) + [
        arguments.get(name) for name in unreturned_writes(call.entry)
    ]
    return {
        f"{place}.{number}": leaf
        for place, result in enumerate(results)
        if place not in call.entry.op.non_differentiable
        for number, leaf in enumerate(_torch.tree_leaves(result))
        if isinstance(leaf, Tensor) and takes_gradient(leaf)
    }


def _weights_for(output: Tensor, generator: torch.Generator) -> Tensor:
    """A gradient for an output. An infinite value has no slope, and so gets none."""
    dtype = torch.complex64 if output.is_complex() else torch.float32
    drawn = torch.randn(output.shape, generator=generator, device=CPU, dtype=dtype)
    return (drawn * output.cpu().isfinite()).to(output.dtype)
