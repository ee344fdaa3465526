"""The two architectures that CATLASS is built for, and which one this machine has."""

from __future__ import annotations

import sys
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any

from opreg_core import Limit, OpregError

CHIPS = {2201: ("Ascend910B?*", "*Ascend910_93*"), 3510: ("*Ascend950PR*", "*Ascend950DT*")}
_NAMES = {2201: "Ascend 910B and 910_93", 3510: "Ascend 950"}
BUILT_FOR = {
    arch: Limit(f"the chip has architecture {arch} ({_NAMES[arch]})", unless_on=globs)
    for arch, globs in CHIPS.items()
}


def architecture_of(chip: str) -> int | None:
    """The architecture of a device name in any letter case, or None if CATLASS does not support it."""
    for arch, globs in CHIPS.items():
        if any(fnmatchcase(chip.lower(), glob.lower()) for glob in globs):
            return arch
    return None


def get_npu_arch() -> int:
    """The current NPU's architecture: 2201 (Ascend 910B and 910_93) or 3510 (Ascend 950).

    Raises a `RuntimeError` for any other chip, and where there is no NPU.
    """
    if _npu_module().device_count() <= 0:
        raise OpregError("CATLASS found no NPU: torch_npu reports no device")
    chip = chip_name()
    arch = architecture_of(chip)
    if arch is None:
        raise OpregError(f"CATLASS does not support the chip {chip!r}, only Ascend 910B, 910_93 and 950")
    return arch


def chip_name() -> str:
    return str(_npu_module().get_device_name())


def _npu_module() -> Any:
    try:
        return (sys.modules.get("torch_npu") or import_module("torch_npu")).npu
    except (ImportError, OSError) as error:
        raise OpregError(
            f"CATLASS needs torch_npu to find an NPU, but it cannot be imported: {error}"
        ) from error
