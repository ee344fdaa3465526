"""Ascend's CATLASS kernels for any device: `import opreg_catlass as torch_catlass`.

Each function has the vendor's name and signature. Importing the package imports no torch; getting a
function registers the ops.
"""

from __future__ import annotations

from typing import Any

from opreg_catlass import ops, vendor
from opreg_catlass.jit import clear_jit_cache as clear_jit_cache
from opreg_catlass.jit import enable_mssanitizer as enable_mssanitizer
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode as EvgPostprocessMode
from opreg_catlass.vendor import get_npu_arch as get_npu_arch
from opreg_core.authoring.functions import Functions

_EXTRAS = """
from opreg_catlass import ops as ops
from opreg_catlass.jit import clear_jit_cache as clear_jit_cache
from opreg_catlass.jit import enable_mssanitizer as enable_mssanitizer
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode as EvgPostprocessMode
from opreg_catlass.vendor import get_npu_arch as get_npu_arch

__version__: str
__catlass_version__: str | None
__catlass_tag__: str | None
__catlass_commit__: str | None
"""
_surface = Functions(__name__, imports="from opreg_catlass import EvgPostprocessMode", extras=_EXTRAS)
_function, _names = _surface.attributes_of(
    __name__, also=("EvgPostprocessMode", "clear_jit_cache", "enable_mssanitizer", "get_npu_arch", "ops")
)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("opreg-catlass")
    if name in vendor.VERSION_ATTRIBUTES:
        return vendor.version_attribute(name)
    found = _function(name)
    # With the vendor, such a function's name is also that of a module with helpers.
    if name in ops.HELPERS:
        vars(found).update(ops.HELPERS[name])
    return found


def __dir__() -> list[str]:
    return sorted({*_names(), "__version__", *vendor.VERSION_ATTRIBUTES})
