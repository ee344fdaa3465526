"""The two architectures that CATLASS is built for, as globs over chip names."""

from __future__ import annotations

from fnmatch import fnmatchcase

from opreg_core import Limit

CHIPS = {2201: ("Ascend910B?*", "*Ascend910_93*"), 3510: ("*Ascend950PR*", "*Ascend950DT*")}
_NAMES = {2201: "Ascend 910B and 910_93", 3510: "Ascend 950"}
BUILT_FOR = {
    arch: Limit(f"the kernel is built for architecture {arch} ({_NAMES[arch]})", unless_on=globs)
    for arch, globs in CHIPS.items()
}


def architecture_of(chip: str) -> int | None:
    """The architecture of a device name in any letter case, or None if CATLASS does not support it."""
    for arch, globs in CHIPS.items():
        if any(fnmatchcase(chip.lower(), glob.lower()) for glob in globs):
            return arch
    return None
