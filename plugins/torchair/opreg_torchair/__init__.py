"""Compile backends, shape rules and Inductor overrides for Ascend, as an opreg plugin."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opreg_torchair.dropout import dropout_decompositions
    from opreg_torchair.explaining import explain
    from opreg_torchair.inductor.overrides import use_device_overrides

__all__ = ["dropout_decompositions", "explain", "use_device_overrides"]

# These modules import torch, so they load at first use.
_HOMES = {
    "dropout_decompositions": "dropout",
    "explain": "explaining",
    "use_device_overrides": "inductor.overrides",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
