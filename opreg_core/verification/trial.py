"""One sample of one overload on one device, with the calls that several checks share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from opreg_core._internal import queries
from opreg_core._internal.binding.lookup import find_overload, load_target
from opreg_core._internal.binding.planning import accepts
from opreg_core._internal.registry import Registry
from opreg_core._internal.selection import Candidate, candidates, select
from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel, Sample
from opreg_core.errors import PluginError
from opreg_core.limits import applies, broken_limits, listed_limits
from opreg_core.schema import namespace_of
from opreg_core.verification import _torch
from opreg_core.verification.calls import Call, labelled_results, prepare
from opreg_core.verification.devices import CPU, chip_name
from opreg_core.verification.verdicts import Skip

REFERENCE = "portable"


class Subject:
    """One overload on one device."""

    def __init__(self, registry: Registry, entry: Entry, device: torch.device) -> None:
        registry.bind()
        assert registry.binder is not None
        self.registry, self.binder, self.device = registry, registry.binder, device
        # Loading a vendor's library rebuilds the catalogue.
        self.binder.open(namespace_of(entry.name))
        self.entry = registry.catalogue.entries[entry.name]
        self.vendor = registry.catalogue.vendors.get(namespace_of(entry.name))
        self.chip = self._chip_for(entry.name)

    @property
    def op(self) -> Any:
        return find_overload(self.entry.name)

    @property
    def has_gradient(self) -> bool:
        op = self.entry.op
        return op.traceable if op.backward is None else op.backward is not False

    @property
    def obstacle(self) -> str | None:
        """Why the op cannot run here at all."""
        if unavailable := self.entry.unavailable:
            return unavailable
        for limit in listed_limits(self.entry):
            if self.chip and limit.holds is None and applies(limit, self.chip):
                return f"{self.chip} does not have it: {limit.text}"
        explanation = queries.explain(self.registry, self.entry.name, self.device)
        if explanation.provider is None:
            reasons = "; ".join(f"{other.provider}: {other.reason}" for other in explanation.rejected)
            return f"no kernel runs on {self.device.type}" + (f" ({reasons})" if reasons else "")
        return None

    @property
    def providers(self) -> list[str]:
        """Those with a kernel meant for the device, whether or not it can run."""
        found = candidates(self.entry, self.vendor)
        return sorted({one.provider for one in found if one.device in (None, self.device.type)})

    def require_within_limits(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Skip a call of this overload, or of one that it leads to, which its vendor's chip does not take."""
        entry = self.registry.catalogue.entries.get(name)
        if entry is None or not entry.op.limits or not (chip := self._chip_for(name)):
            return
        if broken := broken_limits(entry, chip, self.binder.all_arguments(entry, args, kwargs)):
            texts = (limit.text + " (inferred)" * limit.inferred for limit in broken)
            whose = "" if name == self.entry.name else f" for {name}"
            raise Skip(f"beyond a limit of {chip}{whose}: {'; '.join(texts)}")

    def _chip_for(self, name: str) -> str | None:
        """Limits are those of the vendor's hardware, so they say nothing about another maker's chip."""
        vendor = self.registry.catalogue.vendors.get(namespace_of(name))
        return chip_name(self.device) if vendor is None or vendor.device == self.device.type else None

    def samples(self) -> dict[str, Sample]:
        """The samples under labels that differ: their names, or else their numbers."""
        if self.entry.op.samples is None:
            return {}
        labelled: dict[str, Sample] = {}
        make = load_target(self.entry.op.samples, f"the samples of {self.entry.name}")
        for number, sample in enumerate(make(), 1):
            _check_sample(sample, number)
            taken = not sample.name or sample.name in labelled
            labelled[f"{sample.name} #{number}".lstrip() if taken else sample.name] = sample
        return labelled


class Trial:
    def __init__(self, subject: Subject, sample: Sample) -> None:
        self.subject, self.sample = subject, sample
        self.entry, self.device, self.op = subject.entry, subject.device, subject.op
        self.outcomes: dict[tuple[str, torch.device], Call] = {}

    def fresh(self, device: torch.device | None = None) -> Call:
        return prepare(self.entry, self.sample, device or self.device)

    def require_within_limits(self) -> None:
        if self.subject.chip and self.entry.op.limits:
            call = self.fresh()
            self.subject.require_within_limits(self.entry.name, call.args, call.kwargs)

    def candidate(self, provider: str | None, device: torch.device | None = None) -> Candidate:
        """The kernel that runs this sample when `provider` is asked for, or when none is."""
        device = device or self.device
        standing = self.subject.binder.standing(self.entry, device.type)
        preferred = [provider.lower()] if provider else self.subject.registry.preferred
        selection = select(self.entry, device.type, preferred, standing, ask=True)
        chain = [one for one in selection.chain if provider in (None, one.provider)]
        for one in chain:
            if one.kernel is None or self._supports(one.kernel, device):
                return one
        if chain:
            raise Skip(f"{provider or 'each provider'} declines the call")
        reasons = [why for one, why in selection.rejected if provider in (None, one.provider)]
        raise Skip(reasons[0] if reasons else f"no kernel runs on {device.type}")

    def outcome(self, provider: str, device: torch.device | None = None) -> Call:
        """The call as one provider made it, through the dispatcher."""
        key = provider, device or self.device
        if key not in self.outcomes:
            self.candidate(*key)
            with self.preferring(*key):
                self.outcomes[key] = self.fresh(device).run(self.op)
        return self.outcomes[key]

    def preferring(self, provider: str, device: torch.device) -> AbstractContextManager[object]:
        """A change of preference rebinds every op, which a CPU call with one provider can do without."""
        rivals = (one for one in candidates(self.entry, self.subject.vendor) if one.provider != provider)
        if device == CPU and all(one.device not in (None, CPU.type) for one in rivals):
            return nullcontext()
        return self.subject.registry.prefer(provider)

    @cached_property
    def promised(self) -> dict[str, Any]:
        """The results as a trace sees them."""
        call = self.fresh()
        return labelled_results(self.entry, _torch.fake_call(self.op, call.args, call.kwargs))

    @cached_property
    def active(self) -> str:
        """The provider that an ordinary call reaches."""
        return self.candidate(None).provider

    @cached_property
    def reference(self) -> str:
        """The portable kernel, or for an op without one, whichever runs on the CPU."""
        portable = any(owned.declaration.provider == REFERENCE for owned in self.entry.kernels)
        try:
            return self.candidate(REFERENCE if portable else None, CPU).provider
        except Skip as why:
            raise Skip(f"there is no reference on the CPU: {why}") from None

    def is_reference(self, provider: str) -> bool:
        """Whether comparing a provider's outcome with the reference would compare it with itself."""
        with suppress(Exception):
            return self.device == CPU and provider == self.reference
        return False

    def is_comparable(self, provider: str) -> bool:
        """One seed gives other random numbers on another device."""
        return self.device == CPU or not (
            self.outcome(provider).drew or self.outcome(self.reference, CPU).drew
        )

    def reaches_one_of(self, providers: list[str]) -> bool:
        # What goes wrong in choosing a provider has been reported, as that provider's run.
        with suppress(Exception):
            return self.active in providers
        return False

    def bare_kernel(self, kernel: Kernel) -> Callable[..., Any]:
        return load_target(kernel.target, f"the {kernel.provider} kernel of {self.entry.name}")

    def _supports(self, kernel: Kernel, device: torch.device) -> bool:
        if kernel.supports is None and not kernel.planned:
            return True
        call = self.fresh(device)
        args, kwargs = _torch.dispatcher_arguments(self.op, call.args, call.kwargs)
        return accepts(self.entry, kernel, args, kwargs)


def _check_sample(sample: object, number: int) -> None:
    if not isinstance(sample, Sample):
        raise PluginError(f"sample {number} must be a Sample, got {type(sample).__name__}")
    if not isinstance(sample.args, list | tuple):
        raise PluginError(f"the args of sample {number} must be a tuple, got {type(sample.args).__name__}")
    for leaf in _torch.tree_leaves((list(sample.args), dict(sample.kwargs))):
        if isinstance(leaf, Tensor) and (leaf.device != CPU or leaf.layout != torch.strided):
            raise PluginError(
                f"sample {number} must hold strided CPU tensors, got a {leaf.layout} one on {leaf.device}"
            )
