"""What plugins import. Importing it has no side effects and does not import torch."""

from opreg_core.authoring.call import Call
from opreg_core.authoring.family import Family
from opreg_core.declarations import (
    Backend,
    Check,
    Command,
    Converter,
    Cure,
    DeviceOverrides,
    Finding,
    Kernel,
    Limit,
    Meta,
    Op,
    Sample,
    TorchNeed,
    Vendor,
)
from opreg_core.errors import ArgumentError, OpregError
from opreg_core.hookspecs import hookimpl
from opreg_core.services import ensure_registered
from opreg_core.targets import Factory, Target

__all__ = [
    "ArgumentError",
    "Backend",
    "Call",
    "Check",
    "Command",
    "Converter",
    "Cure",
    "DeviceOverrides",
    "Factory",
    "Family",
    "Finding",
    "Kernel",
    "Limit",
    "Meta",
    "Op",
    "OpregError",
    "Sample",
    "Target",
    "TorchNeed",
    "Vendor",
    "ensure_registered",
    "hookimpl",
]
