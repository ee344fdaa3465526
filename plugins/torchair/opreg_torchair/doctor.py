"""Checks the vendor's graph compilers, and who else claims their backend names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from importlib_metadata import entry_points

from opreg_ascend.checks.machine import THIS_MACHINE
from opreg_ascend.checks.releases import upgrade_cure
from opreg_core import Finding
from opreg_core.doctor import probes, system

_BACKEND_OF = {"torchair": "npu", "npugraph_ex": "npugraph_ex"}
_RIGHTFUL_CLAIMANTS = ("torch_npu", "opreg_torchair")
_SOURCE_CANN = "then run: source /usr/local/Ascend/ascend-toolkit/set_env.sh"


def check_torchair() -> Iterator[Finding]:
    yield from check_backend_names()
    torch_npu = system.package_folder("torch_npu")
    if torch_npu is None:
        text = "torch_npu is not installed, so graphs compiled for the npu backends run on the portable path."
        yield Finding("ok", text)
    elif broken := probes.import_failure("torch_npu"):
        yield broken
        yield Finding("info", "The graph compilers were not tried, because torch_npu does not import.")
    else:
        findings = [_compiler(module, torch_npu) for module in _BACKEND_OF]
        yield from findings
        if all(finding.level == "ok" for finding in findings):
            yield Finding(
                "info", "To use both backends in one process, use npu first: it fails after npugraph_ex."
            )


def check_backend_names() -> Iterator[Finding]:
    for entry in entry_points(group="torch_dynamo_backends"):
        if entry.name in _BACKEND_OF.values() and not entry.value.startswith(_RIGHTFUL_CLAIMANTS):
            owner = entry.dist.name if entry.dist else entry.value
            text = (
                f"{owner} also offers a backend named {entry.name!r}. The first on sys.path wins, "
                f"and `import torch_npu` may fail with 'duplicate name: {entry.name}'."
            )
            yield Finding("warning", text, f"Run: {system.pip_line('uninstall', owner)}")


def _compiler(module: str, torch_npu: Path) -> Finding:
    """Eager code does not need a graph compiler, so a fault here is only a warning."""
    bundled = torch_npu / "dynamo" / module
    folder = bundled if os.path.isdir(bundled) else system.package_folder(module)
    subject = f"{module}, the compiler behind backend {_BACKEND_OF[module]!r},"
    if folder is None and module == "npugraph_ex":
        return Finding(
            "info", "This torch_npu has no npugraph_ex; torchair's reduce-overhead mode stands in."
        )
    if folder is None:
        cure = f"Later releases of torch_npu bundle it. {upgrade_cure(THIS_MACHINE)}"
        return Finding("warning", f"{subject} is not installed.", cure)
    failure = probes.try_import("torch_npu", module).failure
    if failure is None:
        return Finding("ok", f"{subject} imports from {folder}")
    if "No module named 'google" in failure or "cannot import name 'protobuf'" in failure:
        text = f"{subject} needs protobuf, which it does not declare."
        return Finding("warning", text, f"Run: {system.pip_line('install', 'protobuf')}")
    cure = ""
    if "cannot open shared object file" in failure:
        cure = f"Install the whole CANN toolkit that suits this torch_npu, {_SOURCE_CANN}"
        if module == "torchair" and system.installed_version("protobuf") is None:
            cure += f" && {system.pip_line('install', 'protobuf')}"
    return replace(probes.failure_finding(subject, failure, cure), level="warning")
