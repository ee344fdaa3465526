"""Runs code that may abort, exit, hang or print in a child process, and keeps what it got done."""

from __future__ import annotations

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from opreg_core.declarations import Cure
from opreg_core.doctor.redaction import redact
from opreg_core.errors import chain_text
from opreg_core.targets import resolve

TIME_LIMIT = 60.0

_OUTPUT_BYTES = 1 << 16
_OUTPUT_LINES = 6
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"

Env = Mapping[str, str | None]


@dataclass(frozen=True)
class Outcome:
    """What a child yielded, and the last lines that it printed.

    `failure` is None if all went well. Otherwise it follows a subject: "fails: ...", "hangs: ...".
    """

    values: list[Any]
    failure: str | None
    output: str


@dataclass
class Session:
    """What the processes of one run share. `journal` is where a child reports, and None in the doctor."""

    folder: Path
    time_limit: float
    cures: list[Cure] = field(default_factory=list)
    journal: Path | None = None

    def record(self, **entry: object) -> None:
        if self.journal is not None:
            with self.journal.open("a") as journal:
                journal.write(json.dumps(entry, default=str) + "\n")


_current: ContextVar[Session | None] = ContextVar("doctor session", default=None)


@contextmanager
def session(time_limit: float = TIME_LIMIT) -> Iterator[Session]:
    """The run in progress, or else a new one."""
    if (running := _current.get()) is not None:
        yield running
        return
    with TemporaryDirectory(prefix="opreg-doctor-", ignore_cleanup_errors=True) as folder:
        started = Session(Path(folder), time_limit)
        token = _current.set(started)
        try:
            yield started
        finally:
            _current.reset(token)


def run_in_child(target: str, *args: object, env: Env | None = None) -> Outcome:
    """Run the generator function "module:attribute" in a fresh Python, once per run of the doctor.

    Arguments and yielded values travel as JSON. None in `env` unsets a variable.
    """
    with session() as run:
        stem = run.folder / hashlib.sha256(repr((target, args, env)).encode()).hexdigest()
        request, journal, result = map(stem.with_suffix, (".request", ".journal", ".result"))
        if result.exists():
            return Outcome(**json.loads(result.read_text()))
        cures = [asdict(cure) for cure in run.cures]
        request.write_text(json.dumps([target, args, run.time_limit, cures]))
        journal.write_text("")
        command = [sys.executable, "-u", "-c", _BOOTSTRAP, str(request), *sys.path]
        status, output = _execute(run, command, env or {}, lambda: sum(_entries(journal, "extension")))
        endings = _entries(journal, "failure")
        failure = endings[0] if endings else _describe_end(status, output, run.time_limit)
        outcome = Outcome(_entries(journal, "value"), failure, output)
        result.write_text(json.dumps(asdict(outcome)))
        return outcome


def run_program(*command: str) -> Outcome:
    """Run another program under the time limit."""
    with session() as run:
        status, output = _execute(run, command, {}, lambda: 0)
        return Outcome([], None if status == 0 else _describe_end(status, output, run.time_limit), output)


def serve(request_file: str) -> None:
    """The child's side. It reports through a file, so nothing that its target prints can get in the way."""
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    request = Path(request_file)
    target, args, time_limit, cures = json.loads(request.read_text())
    run = Session(
        request.parent, time_limit, [Cure(**cure) for cure in cures], request.with_suffix(".journal")
    )
    _current.set(run)
    del sys.argv[1:]
    try:
        for value in resolve(target)(*args):
            run.record(value=value)
    except BaseException as error:
        run.record(failure=f"fails: {chain_text(error)}")
    else:
        run.record(failure=None)
    # Exit handlers and leftover threads of a broken library may hang or crash, after the answer is in.
    os._exit(0)


def _execute(
    run: Session, command: Sequence[str], env: Env, extension: Callable[[], float]
) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the end of the output."""
    # A check that waits for its own child is not hanging.
    run.record(extension=run.time_limit + 1)
    started = time.monotonic()
    # The doctor's children each lead a process group, which takes their own children down with them.
    leads_group = run.journal is None and os.name == "posix"
    with TemporaryFile(dir=run.folder) as output:
        try:
            process = subprocess.Popen(
                command,
                env={name: value for name, value in {**os.environ, **env}.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=leads_group,
            )
        except OSError as error:
            return 126, str(error)
        try:
            while (status := process.poll()) is None:
                overdue = time.monotonic() - started - run.time_limit
                if overdue > 0 and overdue > extension():
                    break
                time.sleep(0.01)
        finally:
            _stop(process, leads_group)
        run.record(extension=time.monotonic() - started - run.time_limit - 1)
        skipped = output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        text = output.read(_OUTPUT_BYTES).decode(errors="replace")
    return status, _last_lines(text.partition("\n")[2] if skipped else text)


def _stop(process: subprocess.Popen[bytes], leads_group: bool) -> None:
    # A process that is stuck inside a driver cannot be killed, so the wait has a limit too.
    with suppress(OSError, subprocess.TimeoutExpired):
        if leads_group:
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait(1)


def _last_lines(text: str) -> str:
    # The stack that follows a C++ error would push the error itself out of view.
    lines = [line.strip() for line in redact(text).splitlines() if not line.startswith("frame #")]
    return "\n".join([line[:400] for line in lines if line][-_OUTPUT_LINES:])


def _entries(journal: Path, key: str) -> list[Any]:
    whole_lines = journal.read_text().split("\n")[:-1]
    return [entry[key] for entry in map(json.loads, whole_lines) if key in entry]


def _describe_end(status: int | None, output: str, time_limit: float) -> str:
    if status is None:
        end = f"hangs: no answer in {time_limit:g} s (--timeout allows more)."
    elif status < 0:
        end = f"crashes the process ({signal.strsignal(-status) or f'signal {-status}'})."
    else:
        end = f"exits with status {status}."
    return f"{end} It printed:\n{output}" if output else end
