"""The report as a person reads it."""

from __future__ import annotations

from pathlib import Path

from opreg_core.cli.output import BAD, GOOD, HEADING, NOTICE, Span, say, table
from opreg_sim.report.summary import Finding, Report
from opreg_sim.settings import size_text

_LABELS = {
    "refusal": ("refused", BAD),
    "warning": ("warning", NOTICE),
    "fallback": ("CPU fallback", NOTICE),
    "unsimulated": ("not simulated", NOTICE),
    "unjudged": ("not judged", NOTICE),
}
_TESTS_SHOWN = 3


def show(report: Report) -> None:
    say()
    say((f"Report for {_chips(report)}, from {_counted(report.processes, 'process', 'es')}", HEADING))
    if report.findings:
        say()
        _show_findings(report.findings)
    say()
    if report.ops:
        table([(name, str(calls)) for name, calls in report.ops.items()], header=("Registry op", "Calls"))
        say()
    else:
        say("No registry op was called.")
    for one in report.memory:
        share = (f"{one.peak / one.capacity:.0%}", BAD if one.peak > one.capacity else "")
        sizes = f"{size_text(one.peak)} of {size_text(one.capacity)}"
        say(f"Peak memory on npu:{one.device}: {sizes} (", share, ")")
    say(*_verdict(report))


def _show_findings(findings: list[Finding]) -> None:
    """A table, with each row's sentences beneath it, where they have the whole width."""
    titles = "Finding", "Count", "Where", "What"
    rows = [(_LABELS[one.kind][0], str(one.count), _where(one), one.subject) for one in findings]
    widths = [max(map(len, column)) + 2 for column in zip(titles, *rows, strict=True)]
    say(("".join(map(str.ljust, titles, widths)), HEADING), wrap=False)
    for finding, row in zip(findings, rows, strict=True):
        label, *rest = map(str.ljust, row, widths)
        say((label, _LABELS[finding.kind][1]), *rest, wrap=False)
        for line in _details(finding):
            say(line, indent=4)


def _verdict(report: Report) -> list[Span]:
    refusals = sum(one.count for one in report.findings if one.kind == "refusal")
    others = sum(one.kind != "refusal" for one in report.findings)
    doubts = []
    if report.status:
        doubts.append(f" The program ended with status {report.status}; what it did not reach is unchecked.")
    if not report.limits:
        doubts.append(" The program switched the limits off; what it ran without them is unchecked.")
    if any(one.kind == "unjudged" for one in report.findings):
        doubts.append(" torch's own ops in compiled code are unchecked.")
    if refusals:
        return [(f"{_chips(report)} would refuse {_counted(refusals, 'call')}.", BAD), *doubts]
    if not report.memory:
        doubts.append(" No tensor was on the npu, so there was little to check.")
    if others:
        doubts.insert(0, f" Read the {_counted(others, 'finding')} above.")
    return [("Nothing was refused.", NOTICE if doubts else GOOD), *doubts]


def _where(finding: Finding) -> str:
    if finding.file is None:
        return "unknown"
    path = Path(finding.file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{finding.line}"


def _details(finding: Finding) -> list[str]:
    lines = [finding.problem, finding.cure]
    if finding.vendor_text:
        lines.append(f'Vendor text: "{finding.vendor_text}"')
    if finding.via:
        lines.append(f"Called from {finding.via}")
    lines += [f"In {test}" for test in finding.tests[:_TESTS_SHOWN]]
    if len(finding.tests) > _TESTS_SHOWN:
        lines[-1] += f" and {len(finding.tests) - _TESTS_SHOWN} more, which --json lists"
    return list(filter(None, lines))


def _chips(report: Report) -> str:
    return " and ".join(report.chips)


def _counted(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{plural if number != 1 else ''}"
