"""Checks that torch, torch_npu, CANN and numpy are releases that belong together."""

from __future__ import annotations

from collections.abc import Iterator

from opreg_ascend.checks import releases
from opreg_ascend.checks.machine import THIS_MACHINE, Machine
from opreg_ascend.checks.releases import TORCH_NPU_FOR_CANN, base, numbers
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import installed_version, pip_line

_FIRST_CANN_FOR_NUMPY_2 = (8, 3)


def check_versions(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    torch, torch_npu, cann = installed_version("torch"), releases.torch_npu_version(), machine.cann_version
    if torch and torch_npu:
        if releases.belong_together(torch, torch_npu):
            yield Finding("ok", f"torch_npu {torch_npu} matches torch {torch}.")
        else:
            text = f"torch_npu {torch_npu} needs torch {base(torch_npu)}, but this is torch {torch}."
            yield Finding("error", text, releases.install_cure(machine))
    if torch_npu and (facts := probes.torch_facts()) and facts.accelerator:
        text = (
            f"torch is built for {facts.accelerator.upper()}, and torch_npu works only beside the CPU build."
        )
        yield Finding("error", text, probes.cpu_build_cure())
    if torch_npu and cann:
        yield _pair(torch or torch_npu, torch_npu.partition("+")[0], cann)
    numpy = installed_version("numpy")
    if cann and numpy and () < numbers(cann) < _FIRST_CANN_FOR_NUMPY_2 and numbers(numpy) >= (2,):
        text = f"CANN {cann} needs numpy 1, but this is numpy {numpy}. NPU calls may fail with error 500001."
        yield Finding("warning", text, f"Run: {pip_line('install', 'numpy<2')}")


def _pair(torch: str, torch_npu: str, cann: str) -> Finding:
    if torch_npu in TORCH_NPU_FOR_CANN.get(cann.upper(), ()):
        return Finding("ok", f"torch_npu {torch_npu} is listed for CANN {cann}.")
    text = f"Whether torch_npu {torch_npu} suits CANN {cann} is unknown: the vendor's table lacks this pair."
    for other, listed in TORCH_NPU_FOR_CANN.items():
        if torch_npu in listed:
            text += f" It lists this torch_npu for CANN {other}."
    release = releases.listed_for(cann, torch)
    return Finding(
        "info", text, f"For a listed pair, run: {releases.install_line(release)}" if release else ""
    )
