"""What is simulated: the chip, whether its limits hold, and how many devices there are."""

from __future__ import annotations

from typing import NamedTuple

from opreg_ascend.chips import SERIES, parse_chip
from opreg_sim.errors import SimulatorError

MAX_DEVICES = 32
VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"


class Settings(NamedTuple):
    chip: str
    limits: bool
    devices: int | None = None


def device_total(number: object) -> int:
    if type(number) is not int or not 1 <= number <= MAX_DEVICES:
        raise SimulatorError(f"Cannot simulate {number!r} devices. Give an integer from 1 to {MAX_DEVICES}.")
    return number


def visible_count(total: int | None, mask: str | None) -> int:
    """How many of `total` devices a mask such as "2,3" shows. It ends at the first id that is not there."""
    if mask is None:
        return total or 1
    ids: set[int] = set()
    for word in map(str.strip, mask.split(",")):
        if not word.isdecimal() or int(word) in ids or int(word) >= (total or MAX_DEVICES):
            break
        ids.add(int(word))
    return len(ids)


def chip_name(text: str) -> str:
    if name := parse_chip(str(text)):
        return name
    raise SimulatorError(
        f"Cannot simulate a chip named {str(text).strip()!r}. Name a family ({', '.join(SERIES)}) "
        f"or one of its models, such as {', '.join(series.default for series in SERIES.values())}."
    )
