"""What a verification returns: plain data that prints well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

CheckStatus = Literal["passed", "failed", "warning", "skipped"]
OpStatus = Literal["passed", "failed", "unchecked", "unavailable"]


@dataclass(frozen=True)
class CheckResult:
    """`sample` is None for a check of the declaration. `variant` is a provider, a backend or a part of opcheck."""

    check: str
    status: CheckStatus
    detail: str = ""
    sample: str | None = None
    variant: str | None = None
    traceback: str | None = field(default=None, repr=False)

    @property
    def title(self) -> str:
        return f"{self.check} ({self.variant})" if self.variant else self.check

    def __str__(self) -> str:
        where = "" if self.sample is None else f" on sample {self.sample!r}"
        return f"{self.title} {self.status}{where}" + (f": {self.detail}" if self.detail else "")


@dataclass(frozen=True)
class OpResult:
    """One overload. `reason` says why it is unchecked (no sample ran) or unavailable (it cannot run here)."""

    op: str
    status: OpStatus
    reason: str = ""
    checks: tuple[CheckResult, ...] = ()

    def with_status(self, *statuses: CheckStatus) -> list[CheckResult]:
        return [result for result in self.checks if result.status in statuses]

    def __str__(self) -> str:
        head = f"{self.op}: {self.status}" + (f" ({self.reason})" if self.reason else "")
        return "\n  ".join([head, *map(str, self.with_status("failed", "warning"))])


@dataclass(frozen=True, repr=False)
class Report:
    """True if nothing failed. `plugin_errors` are those of the failed plugins, whose ops went unchecked."""

    device: str
    chip: str | None
    ops: tuple[OpResult, ...]
    plugin_errors: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.plugin_errors and not self.with_status("failed")

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, op: str) -> OpResult:
        return {result.op: result for result in self.ops}[op]

    def with_status(self, status: OpStatus) -> list[OpResult]:
        return [result for result in self.ops if result.status == status]

    @property
    def counts(self) -> dict[str, int]:
        return {status: len(self.with_status(status)) for status in get_args(OpStatus)}

    @property
    def summary(self) -> str:
        place = f"{self.device} ({self.chip})" if self.chip else self.device
        counts = ", ".join(f"{number} {status}" for status, number in self.counts.items() if number)
        overloads = f"{len(self.ops)} overload{'s' * (len(self.ops) != 1)}"
        broken = len(self.plugin_errors)
        plugins = f"; {broken} plugin{'s' * (broken != 1)} failed to load" if broken else ""
        idle = f"; never ran: {', '.join(self.idle_providers)}" if self.idle_providers else ""
        warned = sum(bool(op.with_status("warning")) for op in self.ops)
        warnings = f"; {warned} with warnings" if warned else ""
        return f"{overloads} on {place}: {counts or 'nothing to check'}{warnings}{idle}{plugins}"

    @property
    def idle_providers(self) -> list[str]:
        """Those meant for the device that ran no sample at all, such as a vendor whose library is missing."""
        runs = [result for op in self.ops for result in op.checks if result.check == "run"]
        ran = {result.variant for result in runs if result.status != "skipped"}
        return sorted({str(result.variant) for result in runs if result.variant not in ran})

    def __repr__(self) -> str:
        noted = [op for op in self.ops if op.status != "passed" or op.with_status("warning")]
        return "\n".join([*map(str, noted), *self.plugin_errors, self.summary])


def count_skips(results: Iterable[CheckResult]) -> Counter[tuple[str, str]]:
    """How many times each check was skipped for each reason."""
    return Counter((result.title, result.detail) for result in results if result.status == "skipped")
