"""`opreg doctor`: prints the report of `opreg_core.doctor`."""

from __future__ import annotations

import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from opreg_core.cli import output
from opreg_core.declarations import Finding
from opreg_core.doctor.engine import Report, examine
from opreg_core.doctor.processes import TIME_LIMIT

_STYLES = {"ok": output.GOOD, "info": output.QUIET, "warning": output.NOTICE, "error": output.BAD}
_MARGIN = 2
_TEXT_COLUMN = _MARGIN + len("warning ")
_BEFORE_COMMAND = re.compile(r"(?<=\b[Rr]un:) ")


@click.command()
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=TIME_LIMIT,
    show_default=True,
    metavar="SECONDS",
    help="How long one import or one plugin's checks may take.",
)
@output.json_option
def doctor(timeout: float, as_json: bool) -> None:
    """Check the install, and say how to cure each fault.

    torch and the plugins are imported in child processes, so this works where they fail, hang or crash.
    The exit status is 1 if there is an error. Values that look like secrets are hidden.
    """
    with _cleaning_up_on_termination(), _progress() as on_step:
        report = examine(timeout, on_step)
    if as_json:
        counts = {"errors": report.count("error"), "warnings": report.count("warning")}
        output.print_json({"healthy": report.healthy, **counts, "checks": report.sections})
    else:
        _print(report)
    if not report.healthy:
        raise click.exceptions.Exit(1)


def _print(report: Report) -> None:
    for section in report.sections:
        origin = f" (plugin {section.plugin})" if section.plugin else ""
        output.say((section.name, output.HEADING), (origin, output.QUIET))
        for finding in section.findings:
            _print_finding(finding)
        output.say()
    warnings = report.count("warning")
    remark = f", with {output.count(warnings, 'warning')}." if warnings else "."
    if report.healthy:
        output.say(("Healthy", output.GOOD), remark)
    else:
        errors = output.count(report.count("error"), "error")
        output.say((f"Not healthy: {errors}", output.BAD), remark)


def _print_finding(finding: Finding) -> None:
    width = _TEXT_COLUMN - _MARGIN
    output.say((finding.level.ljust(width), _STYLES[finding.level]), finding.text, indent=_MARGIN, hang=width)
    if finding.cure:
        advice, *command = _BEFORE_COMMAND.split(finding.cure, maxsplit=1)
        output.say(("cure".ljust(width), output.HEADING), advice, indent=_MARGIN, hang=width)
        if command:
            output.say((command[0], output.HEADING), indent=_TEXT_COLUMN + 2, wrap=False)


@contextmanager
def _progress() -> Iterator[Callable[[str], object]]:
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.text import Text

    with output.console(stderr=True).status("Checking", spinner="line") as status:
        yield lambda step: status.update(Text(f"Checking {step}"))


@contextmanager
def _cleaning_up_on_termination() -> Iterator[None]:
    """The children have process groups of their own, so a signal to ours would leave them running."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
