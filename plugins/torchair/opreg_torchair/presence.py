"""Which of the vendor's packages this process has. Each is imported once, and a failure is remembered."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opreg_core.errors import LoadError, chain_text
from opreg_core.services import diagnose


class NotInstalledError(LoadError):
    """A vendor's package is absent, as opposed to broken."""


def is_simulated() -> bool:
    """Whether `npu` tensors live in host memory and run CPU kernels."""
    return getattr(sys.modules.get("torch_npu"), "__opreg_simulated__", False) is True


def vendor_brings_no_overrides() -> bool:
    """torch_npu adds its Inductor overrides late, and only to a free slot, so its files have to tell."""
    spec = None if is_simulated() else find_spec("torch_npu")
    folders = (spec and spec.submodule_search_locations) or ()
    return not any(Path(folder, "_inductor").is_dir() for folder in folders)


def load(name: str) -> Any:
    """torch_npu, or one of its compilers. Raises the same `LoadError` each time for one that fails."""
    if name != "torch_npu":
        # A bundled compiler has a name of its own only once torch_npu is imported.
        load("torch_npu")
    outcome = _import_once(name)
    if isinstance(outcome, ModuleNotFoundError) and outcome.name == name:
        raise NotInstalledError(f"{name} is not installed") from None
    if isinstance(outcome, Exception):
        raise LoadError(f"{name} cannot be imported ({chain_text(outcome)})") from outcome
    return outcome


def cure_for(error: LoadError) -> str:
    if isinstance(error, NotInstalledError):
        return "Install the torch-npu that matches torch, on a machine with CANN."
    known = diagnose(error)
    return f"{known.cause.rstrip('.')}. {known.cure}" if known else "Run `opreg doctor`."


@cache
def _import_once(name: str) -> Any:
    try:
        module = import_module(name)
        # torch_npu leaves a proxy under a compiler's name, which imports it when asked for this.
        getattr(module, "__spec__", None)
    except Exception as error:
        return error
    return module
