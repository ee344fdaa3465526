"""`opreg verify`: runs the verification engine, and prints its report."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import click

from opreg_core._internal.registry import default_registry
from opreg_core.cli import output
from opreg_core.cli.progress import progress
from opreg_core.verification.matching import matching
from opreg_core.verification.plan import DEFAULT_CHECKS, FEW_OVERLOADS, OPTIONAL_CHECKS, make_plan
from opreg_core.verification.results import CheckResult, OpResult, Report, count_skips

_STYLES = {
    "passed": output.GOOD,
    "failed": output.BAD,
    "warning": output.NOTICE,
    "unchecked": output.NOTICE,
    "unavailable": output.QUIET,
    "skipped": output.QUIET,
}


class _WithChecks(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, checks in (("Default checks", DEFAULT_CHECKS), ("Further checks", OPTIONAL_CHECKS)):
            with formatter.section(title):
                formatter.write_dl(list(checks.items()))


@click.command(cls=_WithChecks)
@click.argument("pattern", default="*")
@click.option("--device", metavar="DEVICE", default="cpu", show_default=True, help="Where the samples run.")
@click.option("--plugin", metavar="NAME", help="Check only the ops that this plugin defines or implements.")
@click.option(
    "--check",
    "checks",
    metavar="NAME",
    multiple=True,
    help="A check to make, or default, or all. Repeatable.",
)
@click.option(
    "--backend",
    "backends",
    metavar="NAME",
    multiple=True,
    help="Compile with this in place of aot_eager. Repeatable.",
)
@click.option(
    "--thorough", is_flag=True, help=f"Trace every sample even of more than {FEW_OVERLOADS} overloads."
)
@click.option("--fail-unchecked", is_flag=True, help="Count an op that no sample checked as a failure.")
@click.option("-v", "--verbose", is_flag=True, help="Show every check, and tracebacks.")
@output.json_option
def verify(
    pattern: str,
    device: str,
    plugin: str | None,
    checks: tuple[str, ...],
    backends: tuple[str, ...],
    thorough: bool,
    fail_unchecked: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Check the ops that match PATTERN on their declared samples. The status is 1 if a check fails."""
    plan = make_plan(device, checks, backends, thorough)
    # A mistake in the pattern shows before the wait for torch.
    matching(default_registry.load(), pattern, plugin)
    with progress() as advance, _without_logs(not verbose):
        default_registry.bind()
        from opreg_core.verification import engine

        report = engine.verify(
            default_registry,
            pattern,
            plan,
            plugin=plugin,
            on_start=lambda entry, total: advance(entry.name, total),
        )
    ok = report.ok and not (fail_unchecked and report.with_status("unchecked"))
    if as_json:
        output.print_json(
            {"ok": ok, "counts": report.counts, "idle_providers": report.idle_providers, **asdict(report)}
        )
    else:
        _print(report, verbose)
        output.say(("OK", output.GOOD) if ok else ("FAILED", output.BAD), f": {report.summary}", hang=2)
    if not ok:
        raise click.exceptions.Exit(1)


def _print(report: Report, verbose: bool) -> None:
    """What needs attention comes last, where a terminal leaves it in view."""
    if ran := [op for op in report.ops if op.status in ("passed", "failed")]:
        output.table([(op.status, _STYLES[op.status]), op.op, _samples_text(op)] for op in ran)
        output.say()
    for status in ("unavailable", "unchecked"):
        by_reason: dict[str, list[str]] = {}
        for op in report.with_status(status):
            by_reason.setdefault(op.reason, []).append(op.op)
        for reason, names in by_reason.items():
            output.say((status.capitalize(), _STYLES[status]), f": {reason}", hang=4)
            for name in names:
                output.say(name, indent=2)
            output.say()
    if not verbose:
        _print_skips(ran)
    for op in report.ops:
        if shown := list(op.checks) if verbose else op.with_status("failed", "warning"):
            output.say((op.op, output.HEADING))
            _print_checks(shown, verbose)
            output.say()
    for error in report.plugin_errors:
        output.say(error)
        output.say()


def _samples_text(op: OpResult) -> str:
    samples = {result.sample for result in op.checks} - {None}
    ran = {result.sample for result in op.checks if result.status != "skipped"} - {None}
    if not samples:
        return ""
    return ("" if ran == samples else f"{len(ran)} of ") + output.count(len(samples), "sample")


def _print_skips(ops: list[OpResult]) -> None:
    skips = count_skips(result for op in ops for result in op.checks)
    if skips:
        output.say(("Skipped checks", output.HEADING))
        rows = [[f"{times} x", f"{title}: {why}"] for (title, why), times in sorted(skips.items())]
        width = max(len(times) for times, _ in rows)
        output.table(([times.rjust(width), text] for times, text in rows), indent=2)
        output.say()


def _print_checks(results: list[CheckResult], verbose: bool) -> None:
    """A finding that several samples or checks share is told once."""
    of_samples: dict[tuple[str, str, str], list[CheckResult]] = {}
    for result in results:
        of_samples.setdefault((result.title, result.status, result.detail), []).append(result)
    of_checks: dict[tuple[str, str, str], list[CheckResult]] = {}
    for (_, status, detail), alike in of_samples.items():
        names = [repr(result.sample) for result in alike if result.sample is not None]
        where = f" on sample{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""
        of_checks.setdefault((status, where, detail), []).append(alike[0])
    for (status, where, detail), alike in of_checks.items():
        titles = ", ".join(result.title for result in alike)
        output.say((status, _STYLES[status]), f" {titles}{where}", indent=2, hang=4)
        if detail:
            output.say(detail, indent=4)
        if verbose and alike[0].traceback:
            output.say(alike[0].traceback.rstrip(), indent=4, wrap=False)


@contextmanager
def _without_logs(quiet: bool) -> Iterator[None]:
    """torch logs a traceback for many an error that it then raises, and that the report has anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL if quiet else before)
    try:
        yield
    finally:
        logging.disable(before)
