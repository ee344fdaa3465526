"""Telling a cache's layout from its format tag."""

from __future__ import annotations

import sys

from torch import Tensor

_FRACTAL_NZ = 29


def tagged_nz(cache: Tensor) -> bool:
    """Whether the cache was cast to FRACTAL_NZ. A simulated NPU keeps that tag on the host storage."""
    if not cache.is_cpu and cache.device.type == "npu" and "torch_npu" in sys.modules:
        return bool(sys.modules["torch_npu"].get_npu_format(cache) == _FRACTAL_NZ)
    return getattr(cache.untyped_storage(), "npu_format", None) == _FRACTAL_NZ
