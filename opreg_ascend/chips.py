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


class Model(NamedTuple):
    """What one chip is made of. `memory_mib` is what torch reports where that is known, else the nominal size."""

    soc_version: int
    cube_cores: int
    vector_cores: int
    l2_mib: int
    memory_mib: int


_MODELS = {
    "Ascend310P3": Model(202, 8, 7, 16, 21504),
    "Ascend910B1": Model(220, 24, 48, 192, 62423),
    "Ascend910B2": Model(221, 24, 48, 192, 62423),
    "Ascend910B2C": Model(222, 24, 48, 192, 62423),
    "Ascend910B3": Model(223, 20, 40, 192, 65536),
    "Ascend910B4": Model(224, 20, 40, 96, 30208),
    "Ascend910B4-1": Model(225, 20, 40, 168, 65536),
    "Ascend910_9391": Model(250, 24, 48, 192, 62740),
    "Ascend910_9392": Model(251, 24, 48, 192, 62740),
    "Ascend910_9381": Model(252, 24, 48, 192, 62740),
    "Ascend910_9382": Model(253, 24, 48, 192, 62740),
    "Ascend910_9372": Model(254, 20, 40, 192, 65536),
    "Ascend910_9362": Model(255, 20, 40, 168, 65536),
    "Ascend910_9363": Model(256, 20, 40, 168, 32768),
    "Ascend950PR_9599": Model(260, 36, 72, 128, 131072),
}


def model_of(chip: str) -> Model:
    """The figures for a name that `parse_chip` gave. An unlisted model gets those of its series' default."""
    (series,) = (series for series in SERIES.values() if chip.startswith(f"Ascend{series.name}"))
    return _MODELS.get(chip, _MODELS[series.default])


def soc_version(chip: str) -> int | None:
    """The number that `torch.npu.get_soc_version()` gives for a chip's name. None if unknown."""
    name = "Ascend" + chip.removeprefix("Ascend")
    return model_of(name).soc_version if name in _MODELS or name.startswith("Ascend950") else None


def current_chip() -> str:
    """The name of the current NPU, real or simulated."""
    return str(import_module("torch_npu").npu.get_device_name())
