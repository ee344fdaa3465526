"""The checks that need no plugin: Python, torch and opreg's variables."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from importlib.metadata import distributions
from shlex import quote

from importlib_metadata import entry_points

from opreg_core import settings
from opreg_core.declarations import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.redaction import looks_secret
from opreg_core.doctor.system import installed_version, package_folder, pip_line, unmet_requirements
from opreg_core.errors import chain_text

_VARIABLES = (settings.ALLOW, settings.DISABLE, settings.PREFER, settings.STRICT)


def check_python() -> Iterator[Finding]:
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("ok", f"Python {platform.python_version()} on {system}: {sys.executable}")
    opreg = f"opreg {installed_version('opreg') or '(not installed as a package)'}"
    if unmet := unmet_requirements("opreg"):
        yield Finding("error", f"{opreg} needs {', '.join(unmet)}.", f"Run: {pip_line('install', *unmet)}")
    else:
        yield Finding("ok", opreg)
    yield from _damaged_packages()


def _damaged_packages() -> Iterator[Finding]:
    """torch reads every package's entry points as it imports, with the standard library's strict reader."""
    for package in distributions():
        try:
            len(package.entry_points)
        except Exception as error:
            name = ""
            with suppress(Exception):
                name = package.name
            text = f"The entry_points.txt of {name or 'a package'} in {package.locate_file('')} is damaged"
            cure = f"Run: {pip_line('install', '--force-reinstall', '--no-deps', name)}" if name else ""
            yield Finding("error", f"{text}, which can break `import torch`: {chain_text(error)}", cure)


def check_torch() -> Iterator[Finding]:
    if package_folder("torch") is None:
        yield Finding("error", "torch is not installed.", f"Run: {pip_line('install', 'torch')}")
        return
    failure, facts = probes.import_torch().failure, probes.torch_facts()
    if facts is None:
        release = installed_version("torch")
        line = pip_line("install", "--force-reinstall", f"torch=={release}" if release else "torch")
        found = probes.failure_finding("`import torch`", str(failure), f"Run: {line}")
        yield Finding("error", f"{found.text}\nIt comes from {package_folder('torch')}", found.cure)
    elif failure is None:
        build = (facts.accelerator or "cpu").upper()
        yield Finding(
            "ok", f"torch {facts.version} imports ({build} build, C++11 ABI {int(facts.cxx11_abi)})."
        )
    else:
        backends = " or ".join(sorted(entry_points(group="torch.backends").names)) or "a device backend"
        text = probes.failure_finding("`import torch`", failure).text
        yield Finding(
            "error",
            f"{text}\ntorch {facts.version} itself works: the fault is in {backends}, which it loads.",
            f"Put {backends} right. To go on without it, run: export {probes.AUTOLOAD}=0",
        )
    if os.environ.get(probes.AUTOLOAD, "1") != "1":
        yield Finding("info", f"{probes.AUTOLOAD} is off, so `import torch` loads no device backend.")


def check_variables(plugin_names: set[str], providers: set[str] | None) -> Iterator[Finding]:
    """`providers` is None if they are not all known, because a plugin is broken."""
    names = sorted(
        name for name in os.environ if name.upper().startswith("OPREG_") and not looks_secret(name)
    )
    if not names:
        yield Finding("ok", "No OPREG_* variable is set.")
    for name in names:
        meant = get_close_matches(name.upper(), _VARIABLES, n=1, cutoff=0.85)
        if meant and name not in _VARIABLES:
            text = f"{name} is set, but opreg reads {meant[0]}."
            yield Finding("warning", text, f'Run: export {meant[0]}="${name}"; unset {name}')
        elif name == settings.STRICT and settings.is_strict():
            yield Finding("info", f"{name}={os.environ[name]}: failed plugins and fallbacks raise errors.")
        else:
            yield Finding("info", f"{name}={os.environ[name]}")
    yield from _unmatched(settings.ALLOW, "plugin", plugin_names)
    yield from _unmatched(settings.DISABLE, "plugin", plugin_names)
    if providers is not None:
        yield from _unmatched(settings.PREFER, "provider", providers)


def _unmatched(variable: str, kind: str, known: set[str]) -> Iterator[Finding]:
    choices = sorted(name.lower() for name in known)
    meant = [
        close for name in settings.names_in(variable) for close in get_close_matches(name, choices, 1, 0.7)
    ]
    line = f"export {variable}={quote(','.join(dict.fromkeys(meant)))}" if meant else f"unset {variable}"
    for message in settings.unmatched(variable, kind, known):
        yield Finding("warning", message, f"Run: {line}")
