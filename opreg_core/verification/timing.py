"""Times an overload's providers on its samples."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from opreg_core._internal.registry import Registry
from opreg_core.catalogue import Entry
from opreg_core.declarations import Sample
from opreg_core.verification.devices import synchronize, usable_device
from opreg_core.verification.results import CheckResult
from opreg_core.verification.trial import Subject, Trial
from opreg_core.verification.verdicts import judge

_ROUNDS = 5


@dataclass(frozen=True)
class Timing:
    """`sample` and `provider` are None where a skip or a failure concerns all of them."""

    op: str
    sample: str | None
    provider: str | None
    status: Literal["timed", "skipped", "failed"]
    seconds: float | None = None
    detail: str = ""


def time_overload(registry: Registry, entry: Entry, device: str, seconds: float) -> Iterator[Timing]:
    subject = Subject(registry, entry, usable_device(device))
    samples: dict[str, Sample] = {}
    if obstacle := subject.obstacle:
        yield Timing(entry.name, None, None, "skipped", detail=obstacle)
    elif (loading := judge("samples", lambda: samples.update(subject.samples()))).status != "passed":
        yield _untimed(entry, loading)
    elif not samples:
        yield Timing(entry.name, None, None, "skipped", detail="it declares no samples")
    for label, sample in samples.items():
        yield from _time_sample(Trial(subject, sample), label, seconds)


def _time_sample(trial: Trial, label: str, seconds: float) -> Iterator[Timing]:
    if (limits := judge("limits", trial.require_within_limits, label)).status != "passed":
        yield _untimed(trial.entry, limits)
        return
    rounds: dict[str, list[float]] = {provider: [] for provider in trial.subject.providers}
    # Providers take turns, so that a busy machine slows all alike.
    for _ in range(_ROUNDS):
        for provider, times in list(rounds.items()):
            result = judge(
                "run", partial(_time_round, trial, provider, seconds / _ROUNDS, times), label, provider
            )
            if result.status != "passed":
                del rounds[provider]
                yield _untimed(trial.entry, result)
    for provider, times in rounds.items():
        yield Timing(trial.entry.name, label, provider, "timed", statistics.median(times))


def _time_round(trial: Trial, provider: str, seconds: float, times: list[float]) -> None:
    trial.candidate(provider)
    with trial.subject.registry.prefer(provider):
        # The first call after a change of provider chooses the kernel, and is not timed.
        op, call = trial.op, trial.fresh().run(trial.op)
        calls, batch, start = 0, 1, time.perf_counter()
        while not calls or time.perf_counter() - start < seconds * 2 / 3:
            for _ in range(batch):
                op(*call.args, **call.kwargs)
            synchronize(trial.device)
            calls += batch
            batch = max(1, calls // 2)
        times.append((time.perf_counter() - start) / calls)


def _untimed(entry: Entry, result: CheckResult) -> Timing:
    status: Literal["failed", "skipped"] = "failed" if result.status == "failed" else "skipped"
    return Timing(entry.name, result.sample, result.variant, status, detail=result.detail)
