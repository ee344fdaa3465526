"""One test case for each overload and sample, for the pytest plugin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opreg_core._internal.registry import Registry
from opreg_core.catalogue import Entry
from opreg_core.declarations import Sample
from opreg_core.verification.devices import CPU
from opreg_core.verification.engine import verify_overload
from opreg_core.verification.matching import matching
from opreg_core.verification.plan import Plan
from opreg_core.verification.results import OpResult
from opreg_core.verification.trial import Subject


@dataclass(frozen=True)
class Case:
    """`sample` is None for an overload that has none to give; running the case says why."""

    registry: Registry
    entry: Entry
    label: str = ""
    sample: Sample | None = None

    def __str__(self) -> str:
        return f"{self.entry.name}-{self.label}" if self.label else self.entry.name

    def run(self, plan: Plan) -> OpResult:
        samples = None if self.sample is None else {self.label: self.sample}
        return verify_overload(self.registry, self.entry, plan, samples)


def cases(registry: Registry, pattern: str, plugin: str | None = None) -> Iterator[Case]:
    for entry in matching(registry.bind(), pattern, plugin):
        try:
            samples = {} if entry.unavailable else Subject(registry, entry, CPU).samples()
        except Exception:
            # The fault then fails this overload's own test, and not the collection of all.
            samples = {}
        if not samples:
            yield Case(registry, entry)
        yield from (Case(registry, entry, label, sample) for label, sample in samples.items())
