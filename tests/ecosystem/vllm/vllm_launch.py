"""Starts programs as the example does, and sees to it that none of their processes outlives a test."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from vllm_models import NEW_TOKENS

from support.processes import environment

EXAMPLE = Path(__file__).parents[3] / "examples/vllm_ascend"
TIMEOUT = 900


@contextmanager
def launched(folder, *arguments):
    """The process, whose output goes to `folder / "log"`. A failure shows the end of that."""
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [EXAMPLE / "run.sh", *arguments],
            env=environment({"SCRATCH_HOME": folder.parent / "home"}, [EXAMPLE]),
            cwd=folder,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text()[-20_000:])


def members_of(process):
    """The live processes in the group that `process` leads."""
    members = []
    for other in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getpgid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                members.append(other)
    return members


def wait_until(condition, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.5)


def assert_ends_cleanly(process):
    assert process.wait(TIMEOUT) == 0
    wait_until(lambda: not members_of(process), seconds=60)


def generated(folder, model, prompts, **options):
    job = {"model": str(model), "prompts": prompts, "tokens": NEW_TOKENS, "options": options}
    (folder / "job.json").write_text(json.dumps(job))
    with launched(folder, Path(__file__).with_name("vllm_job.py"), "job.json", "tokens.json") as process:
        assert_ends_cleanly(process)
    replayed_graphs = "ACL graph replay is active" in (folder / "log").read_text()
    assert replayed_graphs != options.get("enforce_eager", False)
    return json.loads((folder / "tokens.json").read_text())
