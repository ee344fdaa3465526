"""Runs the checks of a plan on overloads and their samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

from opreg_core._internal.registry import Registry
from opreg_core.catalogue import Entry
from opreg_core.declarations import Sample
from opreg_core.doctor.redaction import hide_secrets
from opreg_core.verification import declaration_checks, eager_checks, traced_checks
from opreg_core.verification.devices import chip_name, usable_device
from opreg_core.verification.gradient_checks import check_backward
from opreg_core.verification.matching import matching
from opreg_core.verification.meta_checks import check_meta
from opreg_core.verification.plan import FEW_OVERLOADS, Plan
from opreg_core.verification.results import CheckResult, OpResult, Report
from opreg_core.verification.trial import Subject, Trial
from opreg_core.verification.variant_checks import Variants
from opreg_core.verification.verdicts import Skip, judge
from opreg_core.verification.writes import check_writes, check_writes_happen

Step = tuple[str, str | None, Callable[[], object]]

_OF_THE_DECLARATION = {"schema": declaration_checks.check_schema, "targets": declaration_checks.check_targets}
_OF_EACH_PROVIDER = {
    "writes": check_writes,
    "meta": check_meta,
    "repeat": eager_checks.check_repeat,
}


def verify(
    registry: Registry,
    pattern: str,
    plan: Plan,
    *,
    plugin: str | None = None,
    on_start: Callable[[Entry, int], None] | None = None,
) -> Report:
    """`on_start` is told each overload, and how many there are, as its turn comes."""
    catalogue = registry.bind()
    entries = matching(catalogue, pattern, plugin)
    device = usable_device(plan.device)
    plan = replace(plan, thorough=plan.thorough or len(entries) <= FEW_OVERLOADS)
    results = []
    for entry in entries:
        if on_start:
            on_start(entry, len(entries))
        results.append(verify_overload(registry, entry, plan))
    # A narrower pattern that matches ops is not about the plugins that failed.
    errors = [str(one.error) for one in catalogue.plugins if one.error and pattern == "*" and plugin is None]
    return Report(plan.device, chip_name(device), tuple(results), tuple(map(hide_secrets, errors)))


def verify_overload(
    registry: Registry, entry: Entry, plan: Plan, samples: Mapping[str, Sample] | None = None
) -> OpResult:
    """Check the declaration, and then the given samples, or else all that the op declares."""
    subject = Subject(registry, entry, usable_device(plan.device))
    if not {"compile", "dynamic"}.isdisjoint(plan.checks):
        traced_checks.require_backends(plan.backends)
    results = [
        judge(name, partial(check, subject))
        for name, check in _OF_THE_DECLARATION.items()
        if name in plan.checks
    ]
    obstacle, found = subject.obstacle, dict(samples or {})
    if obstacle is None and samples is None:
        loading = judge("samples", lambda: found.update(subject.samples()))
        results += [loading] * (loading.status != "passed")
    wanted = not set(plan.checks) <= set(_OF_THE_DECLARATION)
    if obstacle is None and wanted:
        trials = {label: Trial(subject, sample) for label, sample in found.items()}
        with torch.inference_mode(False), torch.enable_grad():
            for label, trial in trials.items():
                traced = any(_traces(one.check, one.variant) and one.status == "passed" for one in results)
                resized = any(one.check == "sizes" and one.status == "passed" for one in results)
                results += _check_sample(
                    trial, label, plan, plan.thorough or not traced, plan.thorough or not resized
                )
        # It takes every sample to show that a write never happens.
        complete = samples is None and all(trial.outcomes for trial in trials.values())
        if complete and {one.status for one in results if one.check == "writes"} == {"passed"}:
            calls = (call for trial in trials.values() for call in trial.outcomes.values())
            happening = judge("writes", partial(check_writes_happen, calls))
            results += [happening] * (happening.status != "passed")

    checks = tuple(results)
    if any(result.status == "failed" for result in checks):
        return OpResult(entry.name, "failed", "", checks)
    if obstacle is not None:
        return OpResult(entry.name, "unavailable", obstacle, checks)
    if not found:
        return OpResult(entry.name, "unchecked", "it declares no samples", checks)
    of_samples = [result for result in checks if result.sample is not None]
    # Samples run for any check's sake, so that alone proves nothing that was asked for.
    if wanted and not any(one.status == "passed" and one.check in plan.checks for one in of_samples):
        reasons = dict.fromkeys(result.detail for result in of_samples if result.status == "skipped")
        return OpResult(
            entry.name, "unchecked", "; ".join(reasons) or "no chosen check applies to it", checks
        )
    return OpResult(entry.name, "passed", "", checks)


def _check_sample(trial: Trial, label: str, plan: Plan, trace: bool, resize: bool) -> list[CheckResult]:
    limits = judge("limits", trial.require_within_limits, label)
    if limits.status != "passed":
        return [limits]
    runs = [judge("run", partial(trial.outcome, name), label, name) for name in trial.subject.providers]
    working = [str(run.variant) for run in runs if run.status == "passed"]
    steps = _steps(trial, plan, working, resize) if working else ()
    return runs + [
        judge(check, step if trace or not _traces(check, variant) else _leave_untraced, label, variant)
        for check, variant, step in steps
    ]


def _traces(check: str, variant: str | None) -> bool:
    return check in ("compile", "dynamic", "export") or (check, variant) == ("opcheck", traced_checks.AOT)


def _leave_untraced() -> None:
    raise Skip("a run of many ops traces one forward call of each, unless it is thorough")


def _steps(trial: Trial, plan: Plan, providers: list[str], resize: bool) -> Iterator[Step]:
    """The checks of a sample that `providers` can run. Without `resize`, sizes vary only to compare providers."""
    wanted = _with_stand_ins(trial, plan, providers)
    for name, check in _OF_EACH_PROVIDER.items():
        if name in wanted:
            yield from ((name, provider, partial(check, trial, provider)) for provider in providers)
    if "providers" in wanted:
        others = [one for one in providers if not trial.is_reference(one)]
        for provider in others or providers:
            yield (
                "providers",
                provider if others else None,
                partial(eager_checks.check_provider, trial, provider),
            )
    variants = Variants(trial, providers)
    if not (resize or variants.compared):
        wanted.discard("sizes")
    for name, vary in (("strided", variants.check_strided), ("sizes", variants.check_sizes)):
        if name in wanted:
            yield from ((name, provider, partial(vary, provider)) for provider in providers)

    # The rest make ordinary calls, and would only repeat the failure of the provider that those reach.
    if not trial.reaches_one_of(providers):
        return
    if "backward" in wanted and trial.subject.has_gradient:
        yield "backward", None, partial(check_backward, trial)
    if "opcheck" in wanted:
        for part in traced_checks.opcheck_parts(trial):
            yield (
                "opcheck",
                part,
                partial(traced_checks.check_opcheck, trial, part, trace_backward=plan.thorough),
            )
    for name in ("compile", "dynamic"):
        for backend in plan.backends if name in plan.checks else ["aot_eager"] * (name in wanted):
            yield (
                name,
                backend,
                partial(traced_checks.check_compiled, trial, backend, dynamic=name == "dynamic"),
            )
    if "export" in wanted:
        yield "export", None, partial(traced_checks.check_exported, trial)


def _with_stand_ins(trial: Trial, plan: Plan, providers: list[str]) -> set[str]:
    """The plan's checks, and for each part of opcheck that is impossible, ours of the same thing."""
    wanted = set(plan.checks)
    if "opcheck" in wanted and trial.reaches_one_of(providers):
        parts = traced_checks.opcheck_parts(trial)
        wanted |= {
            traced_checks.STAND_INS[one] for one in parts if traced_checks.opcheck_obstacle(trial, one)
        }
    return wanted
