"""Holds each provider to calls that no sample makes: other layouts and other sizes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.verification import variants
from opreg_core.verification.calls import takes_gradient
from opreg_core.verification.compare import DEFAULT_RTOL, distance, require_same
from opreg_core.verification.devices import CPU
from opreg_core.verification.meta_checks import require_meta_agrees
from opreg_core.verification.trial import REFERENCE, Trial
from opreg_core.verification.verdicts import Fault, Skip, Suspicion, error_text
from opreg_core.verification.writes import require_declared_writes

# How many changes of size a sample gets: where a provider is compared, and where only the meta is.
_FOR_PROVIDERS, _FOR_THE_META = 32, 6
_TREMBLES = 8


class Variants:
    """The calls made from one sample, which its providers share."""

    def __init__(self, trial: Trial, providers: list[str]) -> None:
        self._trial = trial
        self.compared = not all(map(trial.is_reference, providers))
        self._layouts: dict[tuple[str, tuple[str, ...]], Trial] = {}

    def check_strided(self, provider: str) -> None:
        trial = self._trial
        labels = self._movable(provider)
        if not labels:
            raise Skip("no tensor of the sample has memory of its own to lay out")
        refusals, answered = [], False
        for layout in variants.LAYOUTS:
            refusal = self._try_layout(provider, layout, labels)
            answered |= refusal is None
            if refusal is not None:
                refusals.append(f"arguments {layout}: {refusal}")
                # A provider that minds one argument's layout may still overlook another's.
                for label in labels if len(labels) > 1 else ():
                    answered |= self._try_layout(provider, layout, (label,)) is None
        if refusals and trial.is_reference(provider) and provider == REFERENCE:
            raise Suspicion(f"a portable kernel should take any layout, but it refuses {refusals[0]}")
        if not answered:
            raise Skip(f"{provider} takes none of the other layouts")

    def check_sizes(self, provider: str) -> None:
        if self._trial.reference != REFERENCE:
            raise Skip("there is no portable kernel to tell which calls are valid")
        errors, answered = [], False
        for variant in self._resized:
            sizes = ", ".join(str(list(tensor.shape)) for tensor in variants.tensors_of(variant.sample))
            try:
                variant.outcome(provider)
            except Skip:
                continue
            except Exception as error:
                errors.append(f"on sizes {sizes} it raises where it could decline: {error_text(error)}")
                continue
            answered = True
            with self._blaming(provider, f"on sizes {sizes}"):
                require_declared_writes(variant.outcome(provider))
                require_meta_agrees(variant, provider)
                if not variant.is_reference(provider) and variant.is_comparable(provider):
                    _require_as_portable(variant, provider)
        if errors:
            raise Suspicion(errors[0])
        if not answered:
            raise Skip("no other sizes were found that the meta and the kernels accept")

    def _movable(self, provider: str) -> tuple[str, ...]:
        call = self._trial.outcome(provider)
        formatted = {one.label for one in call.tensors if one.formatted}
        # A vendor's kernel that misread its indices could take the device down.
        native = self._trial.candidate(provider).kernel is None
        return tuple(
            label
            for label, tensor in variants.unshared(call).items()
            if label not in formatted and not (native and variants.is_index(tensor))
        )

    def _try_layout(self, provider: str, layout: str, labels: tuple[str, ...]) -> str | None:
        """Why the provider gave no answer, if it gave none. A wrong one raises."""
        trial, expected = self._trial, self._trial.outcome(provider)
        if (layout, labels) not in self._layouts:
            tensors = variants.unshared(expected)
            moved = {id(tensors[label]): variants.laid_out(tensors[label], layout) for label in labels}
            self._layouts[layout, labels] = Trial(trial.subject, variants.substituted(trial.sample, moved))
        variant = self._layouts[layout, labels]
        try:
            variant.require_within_limits()
            call = variant.outcome(provider)
        except Exception as error:
            return error_text(error)
        with self._blaming(provider, f"with {labels[0] if len(labels) == 1 else 'arguments'} {layout}"):
            # Random numbers may be dealt in the order of memory.
            if not call.drew:
                require_same(call.effects, expected.effects, trial.sample, "that on the sample's own strides")
            require_declared_writes(call)
            require_meta_agrees(variant, provider)
        return None

    @cached_property
    def _resized(self) -> list[Trial]:
        trial = self._trial
        tensors = list(variants.unshared(trial.outcome(REFERENCE, CPU)).values())
        found: dict[str, Trial] = {}
        for resizing in islice(
            variants.resizings(tensors), _FOR_PROVIDERS if self.compared else _FOR_THE_META
        ):
            for sample in variants.resized(trial.sample, resizing):
                shapes = str([tensor.shape for tensor in variants.tensors_of(sample)])
                if shapes not in found and _is_valid(variant := Trial(trial.subject, sample)):
                    found[shapes] = variant
                    break
        return list(found.values())

    @contextmanager
    def _blaming(self, provider: str, where: str) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            # No plugin can mend a vendor's kernel, and a plugin's functions may keep such calls from it.
            verdict = Suspicion if self._trial.candidate(provider).kernel is None else Fault
            raise verdict(f"{where}, {fault}") from None


def _is_valid(variant: Trial) -> bool:
    """Only the portable kernel can be trusted to refuse an index that a change has put out of range."""
    try:
        _ = variant.promised
        variant.outcome(REFERENCE, CPU)
        variant.require_within_limits()
    except Exception:
        return False
    return True


def _require_as_portable(variant: Trial, provider: str) -> None:
    got, expected = variant.outcome(provider).effects, variant.outcome(REFERENCE, CPU).effects
    try:
        require_same(got, expected, variant.sample, f"{REFERENCE} on the CPU")
    except Fault:
        require_same(got, expected, variant.sample, f"{REFERENCE} on the CPU", _unsteadiness(variant))


def _unsteadiness(variant: Trial) -> dict[str, Any]:
    """How far rounding in the inputs moves each value. No author kept these values from ties or cancellation."""
    steady = variant.outcome(REFERENCE, CPU).effects
    floats = list(filter(takes_gradient, variants.unshared(variant.outcome(REFERENCE, CPU)).values()))
    generator = torch.Generator().manual_seed(0)
    slack: dict[str, Tensor] = {}
    for _ in range(_TREMBLES):
        moved = {}
        for tensor in floats:
            size = tensor.detach().nan_to_num(0, 0, 0) * DEFAULT_RTOL.get(dtype_name(tensor.dtype), 0) / 2
            moved[id(tensor)] = variants.nudged(tensor, size * variants.random_signs(tensor, generator))
        trembling = Trial(variant.subject, variants.substituted(variant.sample, moved))
        if not _is_valid(trembling):
            continue
        for label, value in trembling.outcome(REFERENCE, CPU).effects.items():
            if isinstance(value, Tensor) and value.shape == steady[label].shape:
                gap = 2 * distance(value, steady[label]).nan_to_num(0, 0, 0)
                if variants.is_index(value):
                    # A tie may go to any of its places.
                    gap = gap.masked_fill(gap > 0, torch.inf)
                slack[label] = gap.maximum(slack.get(label, gap))
    return slack
