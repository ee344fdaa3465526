"""Every function of the package again, under the path that the vendor also offers."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from typing import Any

from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode as EvgPostprocessMode

_package: Any = sys.modules["opreg_catlass"]


def _make_way(function: str) -> dict[str, Any]:
    """Import the module that has a function's name, and free the name. Give the module's helpers."""
    module = import_module(f"{__name__}.{function}")
    del globals()[function]
    vars(module)["__getattr__"] = partial(_forward, module.__name__, (function,))
    return {name: getattr(module, name) for name in module.__all__}


def _forward(module: str, names: Any, name: str) -> Any:
    if name not in names:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(_package, name)


HELPERS = {function: _make_way(function) for function in ("ascend950_matmul_evg", "conv_bias")}


def __getattr__(name: str) -> Any:
    functions = _package._surface.functions
    if name == "__all__":
        return ["EvgPostprocessMode", *functions]
    return globals().setdefault(name, _forward(__name__, functions, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
