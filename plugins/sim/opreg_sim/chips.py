"""The chips that can be simulated."""

from __future__ import annotations

import re
from typing import NamedTuple

from opreg_sim.errors import SimulatorError

DEFAULT_CHIP = "Ascend910B4"

# Each family, and the model that its bare name stands for.
_FAMILIES = {
    "910B": DEFAULT_CHIP,
    "910_93": "Ascend910_9391",
    "310P": "Ascend310P3",
    "950": "Ascend950PR_9599",
}
_MODEL = re.compile(r"910B\d[\w-]*|910_93\d+|310P\d|950(PR|DT)\w*", re.ASCII)


class Settings(NamedTuple):
    chip: str
    limits: bool


def chip_name(text: str) -> str:
    """A chip's name as the driver reports it, from a model or a family in any letter case."""
    text = str(text).strip()
    model = text.upper().removeprefix("ASCEND")
    if model in _FAMILIES:
        return _FAMILIES[model]
    if _MODEL.fullmatch(model):
        return text if text.startswith("Ascend" + model[:5]) else f"Ascend{model}"
    raise SimulatorError(
        f"Cannot simulate a chip named {text!r}. Name a family ({', '.join(_FAMILIES)}) "
        f"or one of its models, such as {', '.join(_FAMILIES.values())}."
    )
