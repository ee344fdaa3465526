"""How torch_npu's ATB library is loaded, and how `opreg doctor` checks it."""

from __future__ import annotations

import sys
from importlib import import_module

from opreg_ascend import checks
from opreg_ascend.vendors import torch_npu_vendor
from opreg_core import Check


def load_library() -> None:
    """torch_npu imports even when the library does not load, and keeps the error for its first use."""
    torch_npu = import_module("torch_npu")
    register = getattr(sys.modules.get("torch_npu.op_plugin.atb._atb_ops"), "_register_atb_extensions", None)
    if register is None:
        raise RuntimeError(f"torch_npu {getattr(torch_npu, '__version__', '')} brings no ATB library")
    register()


VENDORS = (
    torch_npu_vendor(
        "atb",
        load=load_library,
        cure="Install CANN, NNAL and the torch-npu release that matches torch; `opreg doctor` checks all three.",
    ),
)
CHECKS = (
    *checks.CHECKS,
    Check("NNAL", "opreg_atb.doctor:check_nnal"),
    Check("torch_npu", "opreg_atb.doctor:check_library"),
)
