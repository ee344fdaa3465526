"""Runs a program to its end, however that comes, and gathers its report."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from pathlib import Path

from opreg_sim.report.journal import FOLDER_VARIABLE
from opreg_sim.report.summary import Report, summarise


def run_and_report(command: list[str], environment: dict[str, str], chip: str) -> Report:
    with tempfile.TemporaryDirectory(prefix="opreg-report-", ignore_cleanup_errors=True) as folder:
        program = subprocess.Popen(command, env=environment | {FOLDER_VARIABLE: folder}, close_fds=False)

        def pass_on(number: int, frame: object) -> None:
            # A terminal has sent Ctrl-C to the program already.
            if number != signal.SIGINT or not any(map(os.isatty, range(3))):
                program.send_signal(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, pass_on)
        status = program.wait()
        return summarise(Path(folder), chip, status if status >= 0 else 128 - status)
