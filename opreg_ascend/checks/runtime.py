"""Checks that torch_npu loads, and says what will run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from opreg_ascend.checks.devices import DRIVER_CURE
from opreg_ascend.checks.machine import THIS_MACHINE, Machine
from opreg_ascend.checks.versions import base, matching_torch_cure, torch_npu_requirement, torch_npu_version
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import installed_version, pip_line


def check_presence(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_ascend:
        yield Finding("ok", "No Ascend software is installed, so portable kernels will run.")
    elif not machine.has_torch_npu:
        text = "This machine has Ascend software but no torch_npu, so portable kernels will run, and not on an NPU."
        yield Finding("warning", text, f"Run: {pip_line('install', torch_npu_requirement(machine))}")


def check_loading(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_torch_npu:
        return
    name = f"torch_npu {torch_npu_version() or '(unknown version)'}"
    requirement = torch_npu_requirement(machine)
    reinstall = f"Run: {pip_line('install', '--force-reinstall', '--no-deps', requirement)}"
    if failed := probes.import_failure("torch_npu", reinstall):
        yield with_exact_cure(failed, machine)
        return
    yield Finding("ok", f"{name} imports.")
    if machine.device_nodes:
        yield _devices()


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


def with_exact_cure(finding: Finding, machine: Machine) -> Finding:
    """A declared cure names the usual paths and versions. Put this machine's own in their place."""
    known = probes.diagnose(finding.text)
    cause = known.cause if known else ""
    torch, torch_npu = installed_version("torch"), torch_npu_version()
    if cause.startswith("CANN") or "in the CANN installation path" in finding.text:
        return replace(finding, cure=machine.cann_cure())
    if cause.startswith("NNAL"):
        return replace(finding, cure=machine.nnal_cure(reinstall="undefined symbol" in finding.text))
    if "ABI" in cause:
        return replace(finding, cure=machine.one_abi_cure())
    if "another torch" in cause and torch and torch_npu:
        if base(torch) != base(torch_npu):
            return replace(finding, cure=matching_torch_cure(torch_npu))
        line = pip_line("install", "--force-reinstall", "--no-deps", f"torch-npu=={torch_npu}")
        return replace(finding, cure=f"The versions agree, so one of the two is a custom build. Run: {line}")
    return finding
