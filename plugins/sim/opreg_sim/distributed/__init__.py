"""The backend `hccl`: gloo, over host views of the device's tensors."""

from __future__ import annotations

import torch


def install() -> bool:
    """Say whether this build of torch allows it."""
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        return False
    from opreg_sim.distributed import backend, coalescing, kernels, reductions

    backend.register()
    coalescing.register()
    kernels.register()
    reductions.note_factors()
    return True
