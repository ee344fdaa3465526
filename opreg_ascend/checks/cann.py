"""Checks the files and variables of CANN."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from opreg_ascend.checks.machine import (
    CANN_HOME,
    CANN_INFO,
    OPP_PATH,
    THIS_MACHINE,
    Machine,
    path_in,
)
from opreg_core import Finding
from opreg_core.doctor.system import has_library, matching, obstacle

CANN_LIBRARIES = ("libascendcl.so", "libhccl.so", "libge_runner.so", "libgraph.so")
# Later releases split the library by subject, as in libopapi_math.so.
_KERNELS = ("lib64/libopapi*.so", "*-linux/lib64/libopapi*.so")


def check_cann(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_ascend:
        return
    home, script = path_in(CANN_HOME), machine.cann_script
    missing = ", ".join(name for name in CANN_LIBRARIES if not has_library(name))
    if home is None:
        if not missing:
            text = f"CANN's libraries are on the loader path, but {CANN_HOME} is not set."
            yield Finding("warning", text, machine.cann_cure())
        elif script:
            text = f"CANN is installed in {script.parent}, but not set up in this shell."
            yield machine.fault(text, machine.cann_cure())
        else:
            text = f"CANN was not found: {CANN_HOME} is not set, and {machine.searched}."
            yield machine.fault(text, machine.cann_cure())
        return
    if why := obstacle(home):
        yield machine.fault(f"{CANN_HOME} names {home}, which {why}.", machine.cann_cure())
        return
    yield _cann_version(machine, home)
    for part in ("runtime", "compiler"):
        if why := obstacle(home / part):
            text = f"CANN is incomplete: {home / part} {why}."
            yield machine.fault(text, machine.cann_cure(reinstall=True))
    if (opp := path_in(OPP_PATH)) is None:
        yield machine.fault(f"{CANN_HOME} is set, but {OPP_PATH} is not.", machine.cann_cure())
    elif why := obstacle(opp):
        cure = machine.cann_cure(reinstall=obstacle(home / "opp") is not None)
        yield machine.fault(f"{OPP_PATH} names {opp}, which {why}.", cure)
    if missing:
        yield machine.fault(f"The loader cannot find {missing}.", machine.cann_cure())
    if not (any(matching(home, place) for place in _KERNELS) or has_library("libopapi.so")):
        text = f"CANN lacks its kernels package: {home} has no libopapi.so, so most ops will fail on an NPU."
        release = f"CANN {machine.cann_version}" if machine.cann_version else "this CANN"
        yield Finding(
            "warning", text, f"Install the kernels package (also called ops) of {release} for this chip."
        )


def _cann_version(machine: Machine, home: Path) -> Finding:
    if version := machine.cann_version:
        return Finding("ok", f"CANN {version} in {home}")
    info = machine.cann_info or home / "<arch>-linux" / CANN_INFO
    why = obstacle(info) or "has no version= line"
    return Finding("info", f"CANN in {home} has an unknown version: {info} {why}.")
