"""Which devices there are, and which one each thread has selected."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from opreg_sim import native_guard, state
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.settings import MAX_DEVICES, VISIBLE_DEVICES, visible_count

# By the slot, since its name "npu" may not be registered yet.
DEVICES = tuple(torch.device("privateuseone", index) for index in range(MAX_DEVICES))
_INDEX_OF = {device: index for index, device in enumerate(DEVICES)}

current = native_guard.selected_index


def count() -> int:
    # Read each time, since programs set the variable after importing torch.
    return visible_count(state.settings().devices, os.environ.get(VISIBLE_DEVICES))


def is_on_npu(value: torch.Tensor | torch.UntypedStorage) -> bool:
    return value.device in _INDEX_OF


def resolve(device: torch.device) -> torch.device:
    """An npu with its index filled in. One that is not there raises."""
    index = current() if device.index is None else device.index
    if index < (visible := count()):
        return DEVICES[index]
    has = {0: "no device", 1: "npu:0 only"}.get(visible, f"npu:0 to npu:{visible - 1}")
    if (mask := os.environ.get(VISIBLE_DEVICES)) is not None:
        has += (
            f" with {VISIBLE_DEVICES}={mask!r}. As on the chip, its ids must exist and ascend, "
            "with only commas between them"
        )
    raise NotSimulatedError(
        f"{not_simulated(f'The device npu:{index}')}, which has {has}. "
        "Ask for more with `opreg simulate --devices N` or opreg_sim.enable(devices=N)."
    )


def select(index: int) -> None:
    if index != current():
        native_guard.select_index(index)


def run_on(index: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before = current()
    try:
        select(index)
        return function(*args, **kwargs)
    finally:
        select(before)
