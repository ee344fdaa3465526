"""The report as data: the journals of all processes, summed."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from opreg_sim.report import journal


@dataclass
class Finding:
    """`via` is the line of an installed library that made the call. `tests` are pytest's node ids."""

    kind: journal.Kind
    subject: str
    problem: str
    vendor_text: str
    cure: str
    file: str | None
    line: int | None
    via: str | None
    count: int = 0
    tests: list[str] = field(default_factory=list)


@dataclass
class Memory:
    """The most bytes that one process held on a device, and the bytes that the device has."""

    chip: str
    device: int
    peak: int
    capacity: int


@dataclass
class Report:
    """`limits` is false if a process switched them off. `status` is the program's, as a shell gives it."""

    chips: list[str]
    limits: bool
    processes: int
    status: int
    refused: bool
    findings: list[Finding]
    ops: dict[str, int]
    memory: list[Memory]


def summarise(folder: Path, chip: str, status: int) -> Report:
    findings: dict[tuple[Any, ...], Finding] = {}
    ops: Counter[str] = Counter()
    peaks: dict[tuple[Any, ...], int] = {}
    processes, limits = set(), True
    for process, (topic, *key), number in journal.read(folder):
        processes.add(process)
        if topic == "finding":
            test, *facts = key
            finding = findings.setdefault(tuple(facts), Finding(*facts))
            finding.count += number
            if test and test not in finding.tests:
                finding.tests.append(test)
        elif topic == "op":
            ops[key[0]] += number
        elif topic == "memory":
            peaks[tuple(key)] = max(number, peaks.get(tuple(key), 0))
        else:
            limits &= key[0]
    memory = [Memory(name, index, peak, capacity) for (name, index, capacity), peak in sorted(peaks.items())]
    return Report(
        chips=sorted({one.chip for one in memory}) or [chip],
        limits=limits,
        processes=len(processes),
        status=status,
        refused=any(finding.kind == "refusal" for finding in findings.values()),
        findings=sorted(findings.values(), key=lambda finding: get_args(journal.Kind).index(finding.kind)),
        ops=dict(sorted(ops.items())),
        memory=memory,
    )
