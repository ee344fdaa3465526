"""Checks the files and variables of CANN and of NNAL, which brings the ATB library."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from opreg_atb.doctor.machine import (
    ATB_HOME,
    CANN_HOME,
    CANN_INFO,
    OPP_PATH,
    THIS_MACHINE,
    Machine,
    path_in,
    wanted_abi,
)
from opreg_core import Finding
from opreg_core.doctor.system import has_library, loader_path, matching, obstacle

CANN_LIBRARIES = ("libascendcl.so", "libhccl.so", "libge_runner.so", "libgraph.so")
ATB_LIBRARY = "libatb.so"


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
            text = f"CANN was not found: {CANN_HOME} is not set, and {_searched(machine)}."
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


def check_nnal(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_ascend:
        return
    home, script = path_in(ATB_HOME), machine.nnal_script
    if home is not None:
        yield from _check_atb_home(machine, home)
    elif has_library(ATB_LIBRARY):
        text = f"{ATB_LIBRARY} is on the loader path, but {ATB_HOME} is not set."
        yield Finding("warning", text, machine.nnal_cure())
    elif script is None:
        text = f"NNAL was not found: {ATB_HOME} is not set, and {_searched(machine)}."
        yield machine.fault(text, machine.nnal_cure())
    elif why := obstacle(script.parent / "latest"):
        text = f"NNAL is incomplete: {script.parent / 'latest'} {why}."
        yield machine.fault(text, machine.nnal_cure(reinstall=True))
    else:
        text = f"NNAL is installed in {script.parent}, but not set up in this shell."
        yield machine.fault(text, machine.nnal_cure())
    yield from _check_abi(machine, home)


def _searched(machine: Machine) -> str:
    return f"neither {machine.system_folder} nor ~/Ascend holds its set_env.sh"


def _cann_version(machine: Machine, home: Path) -> Finding:
    if version := machine.cann_version:
        return Finding("ok", f"CANN {version} in {home}")
    info = machine.cann_info or home / "<arch>-linux" / CANN_INFO
    why = obstacle(info) or "has no version= line"
    return Finding("info", f"CANN in {home} has an unknown version: {info} {why}.")


def _check_atb_home(machine: Machine, home: Path) -> Iterator[Finding]:
    libraries = home / "lib"
    if why := obstacle(home):
        script = machine.nnal_script
        intact = script and matching(script.parent, f"latest/atb/cxx_abi_*/lib/{ATB_LIBRARY}")
        yield machine.fault(f"{ATB_HOME} names {home}, which {why}.", machine.nnal_cure(reinstall=not intact))
    elif why := obstacle(libraries / ATB_LIBRARY):
        text = f"NNAL is incomplete: {libraries / ATB_LIBRARY} {why}."
        yield machine.fault(text, machine.nnal_cure(reinstall=True))
    else:
        yield Finding("ok", f"NNAL {machine.nnal_version or 'of unknown version'} in {home}")
        if os.path.realpath(libraries) not in map(os.path.realpath, loader_path()):
            text = f"{libraries} is not on LD_LIBRARY_PATH."
            found_elsewhere = has_library(ATB_LIBRARY)
            cure = machine.nnal_cure()
            yield Finding("warning", text, cure) if found_elsewhere else machine.fault(text, cure)


def _check_abi(machine: Machine, home: Path | None) -> Iterator[Finding]:
    on_path = [folder for folder in loader_path() if os.path.isfile(folder / ATB_LIBRARY)]
    builds = list(dict.fromkeys(map(os.path.realpath, on_path)))
    if len(builds) > 1:
        text = "\n".join(["LD_LIBRARY_PATH holds several builds of ATB, which may get mixed:", *builds])
        yield Finding("warning", text, machine.one_abi_cure())
    # The loader takes the first build, and ATB finds its kernels through its home.
    in_use = [*builds[:1], *([os.path.realpath(home)] if home and not obstacle(home) else [])]
    abis = {int(match[1]): folder for folder in in_use if (match := re.search(r"/cxx_abi_([01])\b", folder))}
    if not abis or (wanted := wanted_abi()) is None:
        return
    if wrong := abis.get(1 - wanted):
        text = f"torch uses C++11 ABI {wanted}, but ATB is the build for ABI {1 - wanted}: {wrong}"
        yield machine.fault(text, machine.one_abi_cure())
    else:
        yield Finding("ok", f"ATB and torch both use C++11 ABI {wanted}.")
