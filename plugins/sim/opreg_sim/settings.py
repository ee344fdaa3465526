"""What is simulated: the chip, and whether its limits hold."""

from __future__ import annotations

from typing import NamedTuple

from opreg_ascend.chips import SERIES, parse_chip
from opreg_sim.errors import SimulatorError


class Settings(NamedTuple):
    chip: str
    limits: bool


def chip_name(text: str) -> str:
    if name := parse_chip(str(text)):
        return name
    raise SimulatorError(
        f"Cannot simulate a chip named {str(text).strip()!r}. Name a family ({', '.join(SERIES)}) "
        f"or one of its models, such as {', '.join(series.default for series in SERIES.values())}."
    )
