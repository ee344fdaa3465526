"""What the simulator raises and warns."""

from __future__ import annotations

from opreg_core.errors import OpregError, OpregWarning
from opreg_sim.report.journal import note_finding


class SimulatorError(OpregError):
    """The simulator cannot start, or the device refuses a call."""


class NotSimulatedError(SimulatorError, NotImplementedError):
    """The program needs a part of the Ascend stack that the simulator does not have."""


class NotSimulatedAttribute(NotSimulatedError, AttributeError):
    """The same for a name, so that `hasattr` says no."""


class NotSimulatedModule(ModuleNotFoundError):
    """The same for an import."""


class LimitError(SimulatorError):
    """The simulated chip would refuse this call."""


class CaptureError(LimitError):
    """A graph is captured, updated or replayed in a way that the hardware does not allow."""


class LimitWarning(OpregWarning):
    """The simulated chip would probably refuse or misread this call: the limit is inferred, not documented."""


class ChipWarning(OpregWarning):
    """The simulated chip runs this call, and warns about it."""


class FallbackWarning(ChipWarning):
    """The simulated chip has no kernel for this op, and runs it on the CPU."""


def not_simulated(what: str, *, reported: bool = True) -> str:
    """The start of an error's message. A report lists `what` even if the program catches that error."""
    if reported:
        note_finding("unsimulated", what)
    return f"{what} is not simulated by opreg-sim"
