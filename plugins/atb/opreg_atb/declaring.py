"""What the families' declarations and samples share. This module imports no torch."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from opreg_ascend import formats
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit, Target


def _highest_rank(call: Any) -> int:
    return max([getattr(value, "ndim", 0) for value in vars(call).values()])


# In the vendor's words, which its callers match on.
RANK = Limit(
    "ATB tensor supports at most 8 dimensions", lambda call: _highest_rank(call) <= 8, got=_highest_rank
)


def atb_family(name: str, vendor_module: str = "torch_npu") -> Family:
    """ATB converts tensors before an op sees them, so the limit on their rank comes first."""
    return Family("atb", f"opreg_atb.{name}", limits=[RANK, NO_BFLOAT16], vendor_module=vendor_module)


def in_nz(*names: str) -> dict[str, Target]:
    """The formats of a sample whose named arguments are tiled, which the vendor tells by their tag."""
    return dict.fromkeys(names, _tagged_nz)


def _tagged_nz(tensor: Any) -> Any:
    if tensor.device.type == "npu":
        # Some chips start with it off, and a cast then stays ND.
        import_module("torch_npu").npu.config.allow_internal_format = True
    return formats.cast(tensor, formats.FRACTAL_NZ)
