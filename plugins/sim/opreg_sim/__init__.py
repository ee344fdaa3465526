"""A simulated npu device over host memory, as an opreg plugin. Importing it changes nothing."""

from opreg_sim.activation import enable
from opreg_sim.errors import (
    CaptureError,
    ChipWarning,
    FallbackWarning,
    LimitError,
    LimitWarning,
    NotSimulatedError,
    SimulatorError,
)
from opreg_sim.state import current_chip, is_enabled

__all__ = [
    "CaptureError",
    "ChipWarning",
    "FallbackWarning",
    "LimitError",
    "LimitWarning",
    "NotSimulatedError",
    "SimulatorError",
    "current_chip",
    "enable",
    "is_enabled",
]
