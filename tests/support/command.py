"""Runs the `opreg` command: in this process, in a fresh one, or on a terminal."""

import os
import re
import subprocess
import sys

from click.testing import CliRunner

from opreg_core.cli import main
from support.processes import environment, run

OPREG = [sys.executable, "-m", "opreg_core.cli"]


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, [str(one) for one in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def spawn(*arguments, status=0, **options):
    result = run([*OPREG, *arguments], check=False, **options)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result


def on_terminal(*arguments, path=(), env=None):
    """All that was sent to a terminal of 80 columns, less the styles."""
    ours, theirs = os.openpty()
    env = environment({"TERM": "xterm", "COLUMNS": "80", **(env or {})}, path)
    with subprocess.Popen([*OPREG, *arguments], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        sent = b""
        try:
            while chunk := os.read(ours, 65536):
                sent += chunk
        except OSError:
            # Linux reports the end of a terminal's output as an error.
            pass
        finally:
            os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m|\r(?=\n)", "", sent.decode())
