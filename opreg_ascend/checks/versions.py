"""Checks that torch, torch_npu and CANN are releases that belong together."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opreg_ascend.checks.machine import THIS_MACHINE, Machine
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import installed_version, package_folder, pip_line, read_setting

# From torch_npu's compatibility table, which is incomplete: a pair that it lacks is unknown, not wrong.
TORCH_NPU_FOR_CANN = {
    "9.1.0": ("2.12.0", "2.11.0", "2.10.0.post4", "2.9.0.post6", "2.7.1.post8"),
    "9.0.0": ("2.9.0.post2", "2.8.0.post4", "2.7.1.post4"),
    "8.5.0": ("2.9.0", "2.8.0.post2", "2.7.1.post2"),
    "8.3.RC1": ("2.8.0", "2.7.1"),
}


def base(version: str) -> str:
    """The release without suffixes: "2.9.0" for "2.9.0.post2" and for "2.9.0+cpu"."""
    match = re.match(r"\d+(\.\d+)*", version)
    return match[0] if match else version


def torch_npu_version() -> str | None:
    """A copy that is only on PYTHONPATH has no metadata, but still has its version file."""
    folder = package_folder("torch_npu")
    in_file = read_setting(folder / "version.py", "__version__") if folder else None
    return (installed_version("torch-npu") or in_file) if folder else None


def torch_npu_requirement(machine: Machine) -> str:
    """The torch-npu for this torch and, where the table knows one, for this CANN."""
    if (torch := installed_version("torch")) is None:
        return "torch-npu"
    listed = [release for release in _listed_for(machine.cann_version) if base(release) == base(torch)]
    return f"torch-npu=={listed[0]}" if listed else f"torch-npu=={base(torch)}.*"


def matching_torch_cure(torch_npu: str) -> str:
    return f"Install the CPU build of torch {base(torch_npu)}. Run: {pip_line('install', f'torch=={base(torch_npu)}')}"


def check_versions(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    torch, torch_npu = installed_version("torch"), torch_npu_version()
    cann = machine.cann_version
    if torch and torch_npu:
        if base(torch) == base(torch_npu):
            yield Finding("ok", f"torch_npu {torch_npu} matches torch {torch}.")
        else:
            text = f"torch_npu {torch_npu} needs torch {base(torch_npu)}, but this is torch {torch}."
            yield Finding("error", text, matching_torch_cure(torch_npu))
    if torch_npu and (facts := probes.torch_facts()) and facts.accelerator:
        text = (
            f"torch is built for {facts.accelerator.upper()}, and torch_npu works only beside the CPU build."
        )
        yield Finding("error", text, probes.cpu_build_cure())
    if torch_npu and cann:
        yield _pair(torch_npu.partition("+")[0], cann)


def _listed_for(cann: str | None) -> tuple[str, ...]:
    return TORCH_NPU_FOR_CANN.get((cann or "").upper(), ())


def _pair(torch_npu: str, cann: str) -> Finding:
    if torch_npu in _listed_for(cann):
        return Finding("ok", f"torch_npu {torch_npu} is listed for CANN {cann}.")
    text = f"Whether torch_npu {torch_npu} suits CANN {cann} is unknown: the vendor's table lacks this pair."
    for other, releases in TORCH_NPU_FOR_CANN.items():
        if torch_npu in releases:
            text += f" It lists this torch_npu for CANN {other}."
    listed = next((release for release in _listed_for(cann) if base(release) == base(torch_npu)), None)
    cure = f"For a listed pair, run: {pip_line('install', f'torch-npu=={listed}')}" if listed else ""
    return Finding("info", text, cure)
