"""What one process has met, kept in a file that is up to date even if the process is killed.

Each line is a number of fixed width, which is overwritten in place, and a JSON list that says what it counts.
"""

from __future__ import annotations

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

from opreg_sim.report.callers import program_line

Kind: TypeAlias = Literal["refusal", "warning", "fallback", "unsimulated", "unjudged"]

FOLDER_VARIABLE = "OPREG_SIM_REPORT"
_WIDTH = 20

_folder = os.environ.get(FOLDER_VARIABLE, "")
# A process that starts after the report has been printed has nobody to tell.
is_open = os.path.isdir(_folder)


class _File:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._descriptor: int | None = None
        self._lines: dict[tuple[Any, ...], tuple[int, int]] = {}
        self._end = 0
        self._lock = threading.RLock()

    def update(self, key: tuple[Any, ...], combine: Callable[[int, int], int], number: int) -> None:
        with self._lock:
            if self._descriptor is None:
                self._descriptor, _ = tempfile.mkstemp(dir=_folder, prefix=f"{time.time_ns()}-")
            offset, before = self._lines.get(key, (self._end, 0))
            number = combine(before, number)
            text = f"{number:{_WIDTH}}"
            if key not in self._lines:
                text += json.dumps(key) + "\n"
                self._end += len(text)
            self._lines[key] = offset, number
            os.pwrite(self._descriptor, text.encode(), offset)


_file = _File()
os.register_at_fork(after_in_child=_file.reset)


def note_finding(kind: Kind, subject: str, problem: str = "", quote: str = "", cure: str = "") -> None:
    if is_open:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        _file.update(("finding", test, kind, subject, problem, quote, cure, *program_line()), int.__add__, 1)


def note_op(name: str) -> None:
    _file.update(("op", name), int.__add__, 1)


def note_memory(chip: str, index: int, capacity: int, size: int) -> None:
    _file.update(("memory", chip, index, capacity), max, size)


def note_settings(limits: bool) -> None:
    if is_open:
        _file.update(("settings", limits), max, 1)


def read(folder: Path) -> Iterator[tuple[Path, list[Any], int]]:
    """Each line of each process, those that began first coming first."""
    for path in sorted(folder.iterdir()):
        # What follows the last newline is still being written.
        for line in path.read_text().split("\n")[:-1]:
            yield path, json.loads(line[_WIDTH:]), int(line[:_WIDTH])
