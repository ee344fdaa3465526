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
from opreg_core.surface import Surface

# What the functions' bodies and signatures may use, a wrapper's signature included.
_IMPORTS = """
from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_catlass.calls import call, call_differentiable, named_dtype, namespace_for
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode
"""
_function, _names = Surface(__name__, "opreg_catlass.functions:functions", imports=_IMPORTS).attributes_of(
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
