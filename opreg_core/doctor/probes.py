"""Imports for checks: each runs in a child process under the time limit, once per run of the doctor.

A check that needs more writes a generator function of its own and passes its name to `run_in_child`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement

from opreg_core import settings
from opreg_core.declarations import Cure, Finding
from opreg_core.doctor.processes import Outcome, run_in_child, run_program, session
from opreg_core.doctor.system import installed_version, pip_line, unmet_requirements

__all__ = [
    "AUTOLOAD",
    "NO_AUTOLOAD",
    "Outcome",
    "TorchFacts",
    "cpu_build_cure",
    "diagnose",
    "failure_finding",
    "import_failure",
    "import_torch",
    "load_vendor",
    "run_in_child",
    "run_program",
    "torch_facts",
    "try_import",
    "vendor_findings",
]

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
NO_AUTOLOAD = {AUTOLOAD: "0"}

_INSIDE = "opreg_core.doctor.inside"


@dataclass(frozen=True)
class TorchFacts:
    """`accelerator` is what the build is made for, such as "cuda"; None for the CPU build.

    `backends` are the modules of the device backends that `import torch` loaded.
    """

    version: str
    cxx11_abi: bool
    accelerator: str | None
    backends: list[str]


def import_torch() -> Outcome:
    """`import torch` as users run it, which also loads device backends."""
    return run_in_child(f"{_INSIDE}:torch_facts")


def torch_facts() -> TorchFacts | None:
    """None if torch does not import, even without its device backends."""
    values = import_torch().values or run_in_child(f"{_INSIDE}:torch_facts", env=NO_AUTOLOAD).values
    return TorchFacts(**values[0]) if values else None


def try_import(*modules: str) -> Outcome:
    """Import modules in order. torch loads no device backend by itself, so each failure is the module's own."""
    return run_in_child(f"{_INSIDE}:import_modules", *modules, env=NO_AUTOLOAD)


def load_vendor(namespace: str) -> Outcome:
    """Load the library of one of the calling plugin's `Vendor`s. Pass a success to `vendor_findings`."""
    return run_in_child(f"{_INSIDE}:vendor_facts", namespace, env={**NO_AUTOLOAD, settings.STRICT: None})


def diagnose(failure: str) -> Cure | None:
    """The first `Cure` of any working plugin that matches an error's text."""
    with session() as run:
        for cure in run.cures:
            with suppress(re.error):
                if re.search(cure.pattern, failure):
                    return cure
    return None


def failure_finding(subject: str, failure: str, cure: str = "") -> Finding:
    """An error that gives the known cause and its cure, or else `cure`."""
    if known := diagnose(failure):
        return Finding("error", f"{subject} {failure}\nCause: {known.cause}.", known.cure)
    if library := re.search(r"([\w.+-]+): cannot open shared object file", failure):
        return Finding("error", f"{subject} {failure}\nCause: {library[1]} is not on the loader path.", cure)
    return Finding("error", f"{subject} {failure}", cure)


def import_failure(module: str, cure: str = "") -> Finding | None:
    """Why a torch extension does not import, or None if it does. `cure` is for a cause that nobody knows.

    Every plugin that asks gets the same text, which the report shows once.
    """
    if (torch := torch_facts()) is None:
        return Finding("info", f"{module} was not tried, because torch does not import.")
    if module in torch.backends or (failure := try_import(module).failure) is None:
        return None
    finding = failure_finding(f"`import {module}`", failure, cure)
    if "Two accelerators cannot be used" in failure:
        return Finding("error", finding.text, cpu_build_cure())
    # Replacing torch is the user's decision: all else that is installed was built for it.
    unmet = [need for need in unmet_requirements(module) if Requirement(need).name != "torch"]
    if unmet and diagnose(failure) is None and "cannot open shared object file" not in failure:
        return Finding("error", finding.text, f"Run: {pip_line('install', *unmet)}")
    return finding


def cpu_build_cure() -> str:
    release = (installed_version("torch") or "").partition("+")[0]
    line = pip_line("install", f"torch=={release}+cpu")
    return f"Install the CPU build. With PIP_INDEX_URL set to PyTorch's CPU wheel index, run: {line}"


def vendor_findings(loaded: Outcome, library: str, upgrade: str) -> Iterator[Finding]:
    """Which ops a loaded library serves. `library` names it with its version; `upgrade` gets a newer one."""
    ops = loaded.values[0]
    total = sum(map(len, ops.values()))
    yield Finding("ok", f"{library} loads, and serves {len(ops['served'])} of {total} overloads.")
    if ops["missing"]:
        text = f"{library} is too old for {_some(ops['missing'])}. Portable kernels stand in."
        yield Finding("warning", text, upgrade)
    if ops["different"]:
        text = f"{library} has other schemas for {_some(ops['different'])}, so opreg adds nothing to them."
        yield Finding("warning", text, upgrade)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
