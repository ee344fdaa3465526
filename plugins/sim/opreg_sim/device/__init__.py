"""The device itself: plain tensors on torch's extension key, whose memory is the host's."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import NoReturn

import torch

from opreg_sim import _torch, native_guard
from opreg_sim.device import kernels, randomness, storages
from opreg_sim.errors import NotSimulatedError, SimulatorError, not_simulated
from opreg_sim.rules.scope import note_compiled_graph
from opreg_sim.state import AUTOLOAD

_FREE_SLOT = "privateuseone"


def require_free_slot() -> None:
    holder = _torch.extension_device_name()
    if holder != _FREE_SLOT or hasattr(torch, _FREE_SLOT):
        culprit = "torch_npu" if "torch_npu" in sys.modules else "another backend"
        raise SimulatorError(
            f"torch has one slot for a further device, and {culprit} has taken it as {holder!r}. "
            f"Run the program with `opreg simulate`, or set {AUTOLOAD}=0 and call opreg_sim.enable() "
            f"before {culprit} is imported."
        )


def install(module: ModuleType) -> None:
    """Claim the slot, with `module` as `torch.npu`."""
    _torch.claim_device_slot("npu", module)
    native_guard.install()
    storages.patch()
    kernels.register()
    _torch.serve_random_replays("npu", randomness.run_and_save_state, randomness.run_with_state)
    _torch.refuse_inductor("npu", _refuse_inductor)
    _torch.watch_compilation(note_compiled_graph)


def _refuse_inductor() -> NoReturn:
    raise NotSimulatedError(f"{not_simulated('Inductor on npu')}. Compile with backend='opreg' or 'npu'.")
