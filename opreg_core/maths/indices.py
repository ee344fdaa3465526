"""Reading index tensors on the host."""

from __future__ import annotations

import torch
from torch import Tensor

# Up to this many values, Python finds the extremes sooner than a tensor op can start.
_FEW = 64


def extremes(indices: Tensor) -> tuple[int, int]:
    """The least and the greatest value of a 1-D tensor that is not empty. For kernels only."""
    values = (indices if indices.numel() <= _FEW else torch.stack(indices.aminmax())).tolist()
    return min(values), max(values)
