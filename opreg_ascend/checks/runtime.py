"""Checks that torch_npu loads, and says what will run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from opreg_ascend import cures
from opreg_ascend.checks import releases
from opreg_ascend.checks.devices import DRIVER_CURE
from opreg_ascend.checks.machine import THIS_MACHINE, Machine
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import installed_version, matching, package_folder


def check_presence(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_ascend:
        yield Finding("ok", "No Ascend software is installed, so portable kernels will run.")
    elif not machine.has_torch_npu:
        text = "This machine has Ascend software but no torch_npu, so portable kernels will run, and not on an NPU."
        yield Finding("warning", text, releases.install_cure(machine))


def check_loading(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if (package := package_folder("torch_npu")) is None:
        return
    if failed := probes.import_failure("torch_npu"):
        if failed.level == "error" and _is_source_folder(package):
            yield replace(failed, cure=_leave(package))
        else:
            yield with_exact_cure(failed, machine)
        return
    yield Finding("ok", f"torch_npu {releases.torch_npu_version() or '(unknown version)'} imports.")
    # Unlike `python -m` and `python -c`, the `opreg` script does not search the current directory.
    if _is_source_folder(nearby := Path("torch_npu")):
        text = "The current directory holds torch_npu's sources, which hide the wheel from a script run here."
        yield Finding("warning", text, _leave(nearby.absolute()))
    if machine.device_nodes:
        yield _devices()


def with_exact_cure(finding: Finding, machine: Machine) -> Finding:
    """A declared cure names the usual paths and versions. Put this machine's own in their place."""
    return replace(finding, cure=_exact_cure(finding.text, machine) or finding.cure)


def _exact_cure(failure: str, machine: Machine) -> str | None:
    known = probes.diagnose(failure)
    torch, torch_npu = installed_version("torch"), releases.torch_npu_version()
    mismatched = torch and torch_npu and not releases.belong_together(torch, torch_npu)
    if mismatched and known in (None, cures.OTHER_TORCH):
        return releases.install_cure(machine)
    match known:
        case cures.NO_CANN:
            return machine.cann_cure()
        case cures.NO_NNAL | cures.OLD_NNAL:
            return machine.nnal_cure(reinstall=known == cures.OLD_NNAL)
        case cures.NO_DRIVER:
            return machine.driver_path_cure()
        case cures.MIXED_ABIS:
            return machine.one_abi_cure()
        case cures.NOT_BUILT:
            return releases.reinstall_cure(machine)
        case cures.OTHER_TORCH if torch and torch_npu:
            return (
                f"The versions agree, so one of the two is a custom build. {releases.reinstall_cure(machine)}"
            )
        case cures.FULL_TLS if library := re.search(rf"(\S+): {cures.FULL_TLS.pattern}", failure):
            return f"Have it loaded first. Run: export LD_PRELOAD={shlex.quote(library[1])}:$LD_PRELOAD"
    return None


def _is_source_folder(package: Path) -> bool:
    signs = (package / "csrc", package.parent / "setup.py")
    is_built = matching(package, "_C*.so")
    return os.path.isfile(package / "__init__.py") and any(map(os.path.exists, signs)) and not is_built


def _leave(sources: Path) -> str:
    return (
        f"{sources} is a source folder that is not built, and it hides any installed wheel. "
        f"Start Python in another directory, and keep {sources.parent} off PYTHONPATH."
    )


def device_names() -> Iterator[str]:
    """Runs in a child process."""
    npu = import_module("torch_npu").npu
    for index in range(npu.device_count()):
        yield npu.get_device_name(index)


def _devices() -> Finding:
    outcome = probes.run_in_child(f"{__name__}:device_names", env=probes.NO_AUTOLOAD)
    if outcome.failure:
        return probes.failure_finding("Asking torch_npu for its devices", outcome.failure, DRIVER_CURE)
    if not outcome.values:
        return Finding("warning", "torch_npu sees no device, although there are device nodes.", DRIVER_CURE)
    counts = (f"{outcome.values.count(name)} x {name}" for name in dict.fromkeys(outcome.values))
    return Finding("ok", f"torch_npu sees {', '.join(counts)}.")
