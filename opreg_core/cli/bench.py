"""`opreg bench`: times each provider of an op on the op's samples."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

import click

from opreg_core._internal.registry import default_registry
from opreg_core.cli import output
from opreg_core.cli.progress import progress
from opreg_core.verification.matching import matching

if TYPE_CHECKING:
    from opreg_core.verification.timing import Timing


@click.command()
@click.argument("pattern")
@click.option("--device", metavar="DEVICE", default="cpu", show_default=True, help="Where the samples run.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=0.2,
    show_default=True,
    metavar="S",
    help="About how long to time each provider on each sample.",
)
@output.json_option
def bench(pattern: str, device: str, seconds: float, as_json: bool) -> None:
    """Time the providers of the ops that match PATTERN side by side, on the ops' samples.

    Each figure is the median time of one call. Samples are small, so it is mostly overhead. The status
    is 1 if a provider fails, or if nothing could be timed.
    """
    matching(default_registry.load(), pattern)
    timings: list[Timing] = []
    with progress(animated=False) as advance:
        entries = matching(default_registry.bind(), pattern)
        from opreg_core.verification.timing import time_overload

        for entry in entries:
            advance(entry.name, len(entries))
            timings += time_overload(default_registry, entry, device, seconds)
    if as_json:
        output.print_json(timings)
    else:
        for place, (op, group) in enumerate(groupby(timings, lambda timing: timing.op)):
            output.say("\n" * bool(place), (op, output.HEADING), f" on {device}")
            _print(list(group))
    statuses = {timing.status for timing in timings}
    if "failed" in statuses or "timed" not in statuses:
        raise click.exceptions.Exit(1)


def _print(timings: list[Timing]) -> None:
    times = {(one.sample, one.provider): one.seconds for one in timings if one.seconds is not None}
    providers = list(dict.fromkeys(str(provider) for _, provider in times))
    rows: list[list[output.Span]] = []
    for sample in dict.fromkeys(str(sample) for sample, _ in times):
        row = [times.get((sample, provider)) for provider in providers]
        best = min(seconds for seconds in row if seconds is not None)
        rows.append([sample, *(_cell(seconds, best, len(providers) > 1) for seconds in row)])
    if rows:
        output.table(rows, header=("Sample", *providers), indent=2)
    for status, provider, why in dict.fromkeys((one.status, one.provider, one.detail) for one in timings):
        if status != "timed":
            style = output.BAD if status == "failed" else output.QUIET
            output.say((" ".join(filter(None, (provider, status))), style), f": {why}", indent=2, hang=2)


def _cell(seconds: float | None, best: float, compared: bool) -> output.Span:
    if seconds is None:
        return "-"
    value, unit = next(
        ((seconds / size, unit) for size, unit in ((1, "s"), (1e-3, "ms")) if seconds >= size),
        (seconds * 1e6, "us"),
    )
    text = f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
    if not compared:
        return text
    return (text, output.GOOD) if seconds == best else f"{text} ({seconds / best:.1f}x)"
