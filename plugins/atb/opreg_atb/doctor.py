"""Checks NNAL, which brings the ATB library, and that torch_npu loads that library."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from opreg_ascend.checks.machine import ATB_HOME, THIS_MACHINE, Machine, path_in, wanted_abi
from opreg_ascend.checks.releases import torch_npu_version, upgrade_cure
from opreg_ascend.checks.runtime import with_exact_cure
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import has_library, loader_path, matching, obstacle

ATB_LIBRARY = "libatb.so"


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
        text = f"NNAL was not found: {ATB_HOME} is not set, and {machine.searched}."
        yield machine.fault(text, machine.nnal_cure())
    elif why := obstacle(script.parent / "latest"):
        text = f"NNAL is incomplete: {script.parent / 'latest'} {why}."
        yield machine.fault(text, machine.nnal_cure(reinstall=True))
    else:
        text = f"NNAL is installed in {script.parent}, but not set up in this shell."
        yield machine.fault(text, machine.nnal_cure())
    yield from _check_abi(machine, home)
    yield from _check_version(machine)


def check_library(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_torch_npu or probes.import_failure("torch_npu"):
        return
    library = f"The ATB library of torch_npu {torch_npu_version() or '(unknown version)'}"
    loaded = probes.load_vendor("atb")
    newer = upgrade_cure(machine)
    if loaded.failure:
        cure = newer if "brings no ATB library" in loaded.failure else ""
        yield with_exact_cure(probes.failure_finding(library, loaded.failure, cure), machine)
    else:
        yield from probes.vendor_findings(loaded, library, newer)


def _check_version(machine: Machine) -> Iterator[Finding]:
    cann, nnal = machine.cann_version, machine.nnal_version
    if not (cann and nnal):
        return
    if cann.lower() == nnal.lower():
        yield Finding("ok", f"NNAL matches CANN {cann}.")
    else:
        yield Finding("warning", f"NNAL {nnal} differs from CANN {cann}.", machine.nnal_cure(reinstall=True))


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
