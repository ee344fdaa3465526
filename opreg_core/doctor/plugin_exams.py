"""Examines the installed plugins: each in a process of its own, then all together, then their checks."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from opreg_core import settings
from opreg_core._internal import discovery
from opreg_core._internal.plugins import Plugin
from opreg_core.declarations import Cure, Finding
from opreg_core.doctor.processes import Env, Outcome, run_in_child
from opreg_core.doctor.system import pip_line

_INSIDE = "opreg_core.doctor.inside"

# A check's name and, if it is a string, its target.
CheckName = tuple[str, str | None]


@dataclass
class PluginExam:
    """A plugin and what is known of it. `position` is its place in discovery's order."""

    plugin: Plugin
    position: int
    name_is_taken: bool = False
    fault: Finding | None = None
    remarks: list[Finding] = field(default_factory=list)
    checks: list[CheckName] = field(default_factory=list)
    cures: list[Cure] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.plugin.name} ({self.plugin.distribution} {self.plugin.version})"

    @property
    def works(self) -> bool:
        return self.plugin.state == "loaded" and self.fault is None

    @property
    def alone(self) -> Env:
        """Keeps the other plugins out of a child, even if this one imports opreg."""
        return {settings.ALLOW: self.plugin.name, settings.STRICT: None}

    @property
    def skip_line(self) -> str:
        """It adds to the variable, so that the lines for several plugins do not undo each other."""
        return f"export {settings.DISABLE}={shlex.quote(self.plugin.name)},${settings.DISABLE}"

    def fail(self, failure: str) -> None:
        cure = f"Update or reinstall {self.plugin.distribution}. To go on without it, run: {self.skip_line}"
        self.fault = Finding("error", f"{self.label} {failure}", cure)

    def examine(self) -> None:
        if self.plugin.state == "failed":
            self.fault = Finding("error", f"{self.label} fails: {self.plugin.cause}.", self._refusal_cure())
        if not self.works:
            return
        outcome = run_in_child(f"{_INSIDE}:plugin_facts", self.position, env=self.alone)
        facts = outcome.values[0] if outcome.values else {}
        if outcome.failure or facts["fault"]:
            self.fail(outcome.failure or f"fails: {facts['fault']}")
            return
        self.checks = [(name, target) for name, target in facts["checks"]]
        self.cures = [Cure(**cure) for cure in facts["cures"]]
        cure = f"Tell its authors. To go on without it, run: {self.skip_line}"
        if facts["imports_torch"]:
            text = f"{self.plugin.name} imports torch as it loads, which slows every opreg command."
            self.remarks.append(Finding("warning", text, cure))
        elif outcome.output:
            text = f"{self.plugin.name} prints as it loads:\n{outcome.output}"
            self.remarks.append(Finding("warning", text, cure))

    def _refusal_cure(self) -> str:
        """Discovery refuses a plugin, unimported, whose name is taken or whose library needs another torch."""
        if self.name_is_taken:
            return f"Run: {pip_line('uninstall', str(self.plugin.distribution))}"
        return (
            f"Install a build of {self.plugin.distribution} for this torch. "
            f"To go on without it, run: {self.skip_line}"
        )

    def findings(self) -> list[Finding]:
        if self.plugin.state == "disabled":
            return [
                Finding("info", f"{self.label} is switched off by {settings.DISABLE} or {settings.ALLOW}.")
            ]
        return [self.fault or Finding("ok", f"{self.label} loads."), *self.remarks]

    def run_checks(self, ran: set[CheckName]) -> Iterator[tuple[str, list[Finding]]]:
        """One child runs all that no plugin `ran` yet. Where a check takes it down, a new one goes on."""
        waiting = [index for index, check in enumerate(self.checks) if check not in ran]
        ran.update((name, target) for name, target in self.checks if target)
        while waiting:
            outcome = run_in_child(f"{_INSIDE}:run_checks", self.position, waiting, env=self.alone)
            found: list[Finding] = []
            for value in outcome.values:
                if value is not None:
                    found.append(Finding(**value))
                else:
                    yield self.checks[waiting.pop(0)][0], found
                    found = []
            if waiting:
                name, _ = self.checks[waiting.pop(0)]
                cure = f"Tell the authors of {self.plugin.distribution}. To skip it, run: {self.skip_line}"
                failure = outcome.failure or "is gone when the plugin loads again."
                text = f"The check {name!r} of {self.plugin.name} {failure}"
                yield name, [*found, Finding("error", text, cure)]


def installed_plugins() -> list[PluginExam]:
    """Every installed plugin. This reads metadata and imports none of them."""
    plugins = [plugin for plugin, _ in discovery.discover()]
    names = [plugin.name.lower() if plugin.state != "disabled" else None for plugin in plugins]
    return [
        PluginExam(plugin, position, name_is_taken=plugin.name.lower() in names[:position])
        for position, plugin in enumerate(plugins)
    ]


def register_together(exams: list[PluginExam], with_torch: bool) -> tuple[list[Finding], set[str] | None]:
    """Find what only shows in company, or in torch. Returns findings and the providers, if all are known."""
    outcome = _register(exams, with_torch)
    if outcome.failure:
        for exam in filter(lambda exam: exam.works, exams):
            alone = run_in_child(f"{_INSIDE}:register", with_torch, env=exam.alone)
            if alone.failure and not _register([], with_torch).failure:
                exam.fail(f"loads, but registering it {alone.failure}")
        outcome = _register(exams, with_torch)
    if outcome.failure:
        cure = f"Run: {pip_line('install', '--upgrade', 'opreg', *_distributions(exams))}"
        return [Finding("error", f"`import opreg` {outcome.failure}", cure)], None
    facts = outcome.values[0]
    for exam in exams:
        if exam.works and (fault := facts["faults"].get(exam.plugin.name)):
            exam.fail(f"fails: {fault}")
    findings = [Finding("warning", note) for note in facts["notes"]]
    faulty = any(exam.fault for exam in exams)
    if not with_torch:
        findings.append(Finding("info", "`import opreg` cannot work until `import torch` does."))
    else:
        subject = "The working plugins register" if faulty else "`import opreg` registers"
        findings.append(Finding("ok", f"{subject} {facts['ops']} op{'' if facts['ops'] == 1 else 's'}."))
    return findings, None if faulty else set(facts["providers"])


def _register(exams: list[PluginExam], with_torch: bool) -> Outcome:
    working = {exam.plugin.name for exam in exams if exam.works}
    # Namesakes of a working plugin fail again here, and must not be taken for it.
    namesakes = [exam for exam in exams if exam.plugin.state == "failed"]
    left_out = [
        *settings.names_in(settings.DISABLE),
        *(str(other.plugin.distribution) for other in namesakes),
    ]
    # An empty allow-list would allow every plugin.
    env = {settings.ALLOW: ",".join(sorted(working)) or "-", settings.DISABLE: ",".join(left_out)}
    return run_in_child(f"{_INSIDE}:register", with_torch, env={**env, settings.STRICT: None})


def _distributions(exams: list[PluginExam]) -> list[str]:
    return sorted({str(exam.plugin.distribution) for exam in exams if exam.works})
