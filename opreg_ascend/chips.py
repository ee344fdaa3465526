"""The Ascend chips: their names, the globs that limits use, and what CATLASS builds for each."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from importlib import import_module
from typing import NamedTuple


class Series(NamedTuple):
    """Chips that follow the same rules.

    models: a regular expression for what follows "Ascend" in a model's name.
    default: the model that the series' bare name stands for.
    architecture: CATLASS's number for it, and `catlass_globs` the device names that CATLASS takes for it.
    """

    name: str
    models: str
    default: str
    architecture: int | None = None
    catlass_globs: tuple[str, ...] = ()


SERIES = {
    series.name: series
    for series in (
        Series("910B", r"910B\d[\w-]*", "Ascend910B4", 2201, ("Ascend910B?*",)),
        Series("910_93", r"910_93\d+", "Ascend910_9391", 2201, ("*Ascend910_93*",)),
        Series("310P", r"310P\d", "Ascend310P3"),
        Series("950", r"950(PR|DT)\w*", "Ascend950PR_9599", 3510, ("*Ascend950PR*", "*Ascend950DT*")),
    )
}
DEFAULT_CHIP = SERIES["910B"].default


def _globs(*names: str) -> tuple[str, ...]:
    return tuple(f"Ascend{SERIES[name].name}*" for name in names)


# For the `on` and `unless_on` of a Limit.
A2 = _globs("910B", "910_93")
A3 = _globs("910_93")
INFERENCE = _globs("310P")
ASCEND_950 = _globs("950")

ARCHITECTURES = {
    architecture: tuple(series for series in SERIES.values() if series.architecture == architecture)
    for architecture in sorted({series.architecture for series in SERIES.values() if series.architecture})
}


def parse_chip(text: str) -> str | None:
    """A chip's name as the driver reports it, from a model or a series in any letter case. None if unknown."""
    text = text.strip()
    model = text.upper().removeprefix("ASCEND")
    if model in SERIES:
        return SERIES[model].default
    if any(re.fullmatch(series.models, model, re.ASCII) for series in SERIES.values()):
        return text if text.startswith("Ascend" + model[:5]) else f"Ascend{model}"
    return None


def architecture_globs(architecture: int) -> tuple[str, ...]:
    return tuple(glob for series in ARCHITECTURES[architecture] for glob in series.catlass_globs)


def architecture_of(chip: str) -> int | None:
    """The architecture of a device name in any letter case, or None if CATLASS does not support it."""
    for architecture in ARCHITECTURES:
        if any(fnmatchcase(chip.lower(), glob.lower()) for glob in architecture_globs(architecture)):
            return architecture
    return None


_SOC_VERSIONS = {
    "310P3": 202,
    **{f"910B{model}": code for code, model in enumerate(("1", "2", "2C", "3", "4", "4-1"), 220)},
    **{f"910_93{model}": code for code, model in enumerate((91, 92, 81, 82, 72, 62, 63), 250)},
}


def soc_version(chip: str) -> int | None:
    """The number that `torch.npu.get_soc_version()` gives for a chip's name. None if unknown."""
    model = chip.removeprefix("Ascend")
    return 260 if model.startswith("950") else _SOC_VERSIONS.get(model)


def current_chip() -> str:
    """The name of the current NPU, real or simulated."""
    return str(import_module("torch_npu").npu.get_device_name())
