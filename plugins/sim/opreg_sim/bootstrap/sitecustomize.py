"""Runs at the start of each Python under `opreg simulate`, which puts this folder on PYTHONPATH.

It switches the simulator on as soon as torch is imported, and until then imports next to nothing.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_STAND_INS = os.environ.get("OPREG_SIM_STAND_INS", "torch_npu acl").split()


class _Trigger:
    """An import hook that waits for torch, or for a package that the simulator stands in for or adapts."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if self._searching or "torch" in sys.modules or name not in ("torch", "triton", *_STAND_INS):
            return None
        if not _search("opreg_sim"):
            sys.stderr.write(
                f"opreg simulate: {sys.executable} has no opreg-sim, so it gets no npu device.\n"
            )
            self._searching = True
            return None
        if name != "torch":
            import_module("torch")
            return find_spec(name)
        self._searching = True
        try:
            spec = _search(name)
        finally:
            self._searching = False
        if spec is not None:
            _enable_after(spec.loader)
        return spec


def _search(name: str) -> ModuleSpec | None:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def _enable_after(loader: Any) -> None:
    run = loader.exec_module

    def run_and_enable(module: ModuleType) -> None:
        run(module)
        if module.__name__ == "torch":
            import_module("opreg_sim.activation").enable_as_launched()

    loader.exec_module = run_and_enable


def _run_the_shadowed_one() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__) is not None:
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if os.environ.get("OPREG_SIM_CHIP"):
        sys.meta_path.insert(0, _Trigger())
    _run_the_shadowed_one()
