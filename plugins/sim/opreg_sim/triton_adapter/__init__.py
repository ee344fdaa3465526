"""Runs Triton kernels on the simulated device, through the interpreter of PyPI's triton.

This module imports nothing of triton. The others repair its interpreter through private names, so they load
only with the release that they were written for.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from torch import Tensor

from opreg_core.import_hooks import Watch, is_installed, once_imported
from opreg_sim import _torch
from opreg_sim.errors import SimulatorError
from opreg_sim.report import journal

RELEASE = "3.7.1"
CURE = "to run Triton kernels on the simulated npu, install the extra: pip install 'opreg-sim[triton]'"


def install() -> None:
    if sys.modules.get("triton") is not None:
        reason = (
            "triton was imported before the simulator was on. Use `opreg simulate`, or call enable() earlier."
        )
        once_imported("triton", lambda: _refuse_launches(reason))
    else:
        Watch("triton", before=_prepare).start()


def _prepare(spec: ModuleSpec) -> None:
    if obstacle := _obstacle():
        once_imported("triton", lambda: _refuse_launches(f"{obstacle}; {CURE}"))
    else:
        # triton reads this while it defines the functions of its own language.
        os.environ["TRITON_INTERPRET"] = "1"
        once_imported("triton", _adapt)


def _obstacle() -> str | None:
    try:
        release = version("triton")
    except PackageNotFoundError:
        return f"opreg-sim knows PyPI's triton {RELEASE}, and this triton comes from another distribution"
    if release.partition("+")[0] != RELEASE:
        return f"opreg-sim knows triton {RELEASE} only, and this is triton {release}"
    missing = [name for name in ("numpy", "ml_dtypes") if not is_installed(name)]
    return f"{missing[0]} is not installed" if missing else None


def _adapt() -> None:
    for part in ("numerics", "memory", "syntax", "launch", "driver", "extensions"):
        import_module(f"{__name__}.{part}").install()


def _refuse_launches(reason: str) -> None:
    """Leave triton as it is for other devices, and for the many programs that only import it."""
    interface = sys.modules["triton"].KernelInterface
    with_grid = interface.__getitem__

    def with_grid_off_the_npu(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(leaf, Tensor) and leaf.is_npu for leaf in _torch.tree_leaves((args, kwargs))):  # type: ignore[attr-defined]
                journal.note_finding("unsimulated", "A Triton launch", f"Cannot launch it: {reason}")
                raise SimulatorError(f"Cannot launch a Triton kernel: {reason}")
            return with_grid(kernel, grid)(*args, **kwargs)

        return launch

    interface.__getitem__ = with_grid_off_the_npu
