"""Loads torch_npu and its compilers, and declares the namespaces that it defines."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import Any

from opreg_core import Target, Vendor
from opreg_core.errors import LoadError, chain_text
from opreg_core.services import diagnose

_INSTALL = "Install CANN and the torch-npu release that matches torch; `opreg doctor` checks both."


def import_torch_npu() -> Any:
    """The real package, which defines `npu::` as it imports, or the simulator's stand-in."""
    return import_module("torch_npu")


def torch_npu_vendor(
    namespace: str, *, load: Target = import_torch_npu, cure: str = _INSTALL, mirror: str | None = None
) -> Vendor:
    """The `Vendor` of a namespace that torch_npu defines. Give `load` where importing it is not enough."""
    return Vendor(namespace, module="torch_npu", load=load, device="npu", cure=cure, mirror=mirror)


class NotInstalledError(LoadError):
    """A vendor's package is absent, as opposed to broken."""


def is_simulated() -> bool:
    """Whether `npu` tensors live in host memory and run CPU kernels."""
    return getattr(sys.modules.get("torch_npu"), "__opreg_simulated__", False) is True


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
