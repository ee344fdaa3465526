"""What is simulated: the chip, whether its limits hold, how many devices there are, and their memory."""

from __future__ import annotations

import re
from fractions import Fraction
from itertools import takewhile
from typing import NamedTuple

from opreg_ascend.chips import SERIES, parse_chip
from opreg_sim.errors import SimulatorError

MAX_DEVICES = 32
VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
_IDS = re.compile(r"[0-9]+(,[0-9]+)*")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?(b|bytes)?", re.IGNORECASE | re.ASCII)


class Settings(NamedTuple):
    chip: str
    limits: bool
    devices: int | None = None
    memory: int | None = None


def memory_size(size: object) -> int:
    """Bytes, from their number or from text. As on a card's label, 8G and 8GB mean 8GiB."""
    count = size if type(size) is int else 0
    if isinstance(size, str) and (found := _SIZE.fullmatch(" ".join(size.split()))):
        number, prefix, unit = found.groups("")
        count = int(Fraction(number) * 1024 ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))
        # A small bare number, such as 8 or 8192, lacks its unit.
        if not (prefix or unit) and count < 2**20:
            count = 0
    if not 0 < count < 2**63:
        raise SimulatorError(
            f"Cannot simulate a memory of {size!r}. Give a size above zero with its unit, such as 8GiB or 512MiB."
        )
    return count


def size_text(size: int) -> str:
    """Bytes as the vendor's allocator writes them."""
    power = 3 if size >= 2**30 else 2 if size >= 2**20 else 1
    return f"{size / 1024**power:.2f} {'KMG'[power - 1]}iB"


def device_total(number: object) -> int:
    if type(number) is not int or not 1 <= number <= MAX_DEVICES:
        raise SimulatorError(f"Cannot simulate {number!r} devices. Give an integer from 1 to {MAX_DEVICES}.")
    return number


def visible_count(total: int | None, mask: str | None) -> int:
    """How many of `total` devices a mask such as "2,3" shows, as torch_npu reads it."""
    if mask is None:
        return total or 1
    listed = _IDS.match(mask)
    ids = [int(word) for word in listed[0].split(",")] if listed else []
    present = list(takewhile(lambda number: number < (total or MAX_DEVICES), ids))
    return len(present) if present == sorted(set(present)) else 0


def chip_name(text: str) -> str:
    if name := parse_chip(str(text)):
        return name
    raise SimulatorError(
        f"Cannot simulate a chip named {str(text).strip()!r}. Name a family ({', '.join(SERIES)}) "
        f"or one of its models, such as {', '.join(series.default for series in SERIES.values())}."
    )
