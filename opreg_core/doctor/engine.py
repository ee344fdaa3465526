"""Runs every check and gathers the report. This process imports neither torch nor any plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from opreg_core.declarations import Finding
from opreg_core.doctor import basics, probes
from opreg_core.doctor.plugin_exams import CheckName, installed_plugins, register_together
from opreg_core.doctor.processes import TIME_LIMIT, Session, session
from opreg_core.doctor.redaction import redact
from opreg_core.errors import chain_text

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Section:
    """The findings of a plugin's checks of one name. `plugin` is None for opreg's own checks."""

    name: str
    plugin: str | None
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Report:
    sections: tuple[Section, ...]

    def count(self, level: str) -> int:
        return sum(finding.level == level for section in self.sections for finding in section.findings)

    @property
    def healthy(self) -> bool:
        return not self.count("error")


def examine(time_limit: float = TIME_LIMIT, on_step: Callable[[str], object] = lambda step: None) -> Report:
    """Check the whole install. `time_limit` is for each child process; `on_step` hears what is being checked."""
    sections: dict[tuple[str, str | None], list[Finding]] = {}
    seen: set[tuple[str, str]] = set()
    with session(time_limit) as run:
        for name, plugin, findings in _run_checks(run, on_step):
            for finding in map(_printable, findings):
                # Plugins that stand on one library each report its failure; once is enough.
                if finding.level == "ok" or (finding.level, finding.text) not in seen:
                    sections.setdefault((redact(name), plugin and redact(plugin)), []).append(finding)
                seen.add((finding.level, finding.text))
    return Report(tuple(Section(*owner, tuple(findings)) for owner, findings in sections.items()))


def _run_checks(
    run: Session, on_step: Callable[[str], object]
) -> Iterator[tuple[str, str | None, Iterable[Finding]]]:
    yield "Python", None, basics.check_python()
    try:
        exams = installed_plugins()
    except Exception as error:
        text = f"A package's entry_points.txt cannot be read, so no plugin can be found: {chain_text(error)}"
        yield "Plugins", None, [Finding("error", text, "Reinstall the damaged package that is named above.")]
        return
    for exam in exams:
        on_step(f"plugin {redact(exam.plugin.name)}")
        exam.examine()
        run.cures += [cure for cure in exam.cures if cure not in run.cures]
    on_step("torch")
    yield "torch", None, basics.check_torch()

    on_step("import opreg")
    together, providers = register_together(exams, with_torch=probes.import_torch().failure is None)
    each = [finding for exam in exams for finding in exam.findings()]
    yield "Plugins", None, (each or [Finding("info", "No plugin is installed.")]) + together
    names = {name for exam in exams for name in (exam.plugin.name, exam.plugin.distribution) if name}
    yield "Variables", None, basics.check_variables(names, providers)

    ran: set[CheckName] = set()
    for exam in exams:
        on_step(f"what {redact(exam.plugin.name)} needs")
        for name, findings in exam.run_checks(ran):
            yield name, exam.plugin.name, findings


def _printable(finding: Finding) -> Finding:
    text = redact(finding.text).strip()
    if len(text) > _LONGEST_TEXT:
        # The root cause stands at the end of an error chain.
        text = f"{text[: _LONGEST_TEXT // 2]} ... {text[-_LONGEST_TEXT // 2 :]}"
    return Finding(finding.level, text, redact(finding.cure).strip())
