"""The vendor's settings that decide which kernels run, with each chip's defaults."""

from __future__ import annotations

from opreg_sim.state import current_chip

# What the program has set, by name.
chosen: dict[str, bool] = {}


def jit_compile() -> bool:
    return _setting("jit_compile")


def allow_internal_format() -> bool:
    return _setting("allow_internal_format")


def _setting(name: str) -> bool:
    chip = current_chip()
    return not chip.startswith("Ascend950") and chosen.get(name, chip.startswith("Ascend310P"))
