"""The device that a run uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opreg_core.errors import OpregError

CPU = torch.device("cpu")


def usable_device(name: str) -> torch.device:
    try:
        device = torch.empty(1, device=name).device
    except Exception as error:
        unknown = "device string" in str(error)
        why = "torch knows no such device" if unknown else re.split(r"\.\s|\.$|\n", str(error))[0]
        raise OpregError(
            f"Cannot use the device {name!r}: {why}. `opreg doctor` checks the install."
        ) from error
    if device.type == "meta":
        raise OpregError("The device 'meta' holds no values. Any other device checks the meta functions too.")
    return device


def chip_name(device: torch.device) -> str | None:
    name = getattr(_module(device), "get_device_name", None)
    return str(name(device.index)) if name else None


def synchronize(device: torch.device) -> None:
    if wait := getattr(_module(device), "synchronize", None):
        wait(device)


@contextmanager
def seeded(device: torch.device) -> Iterator[None]:
    """Every call starts from the same random state, and the caller's own is put back."""
    module = _module(device)
    forked = all(hasattr(module, name) for name in ("get_rng_state", "set_rng_state", "manual_seed"))
    with (
        torch.random.fork_rng([device.index], device_type=device.type)
        if forked
        else torch.random.fork_rng([])
    ):
        torch.default_generator.manual_seed(0)
        if forked:
            module.manual_seed(0)
        yield


def random_state(device: torch.device) -> list[torch.Tensor]:
    states = [torch.get_rng_state()]
    if read := getattr(_module(device), "get_rng_state", None):
        states.append(read(device.index))
    return states


def _module(device: torch.device) -> Any:
    return None if device.type == "cpu" else getattr(torch, device.type, None)
