"""`torch.npu.amp`: torch's own mixed precision, with the device filled in."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from opreg_sim.rules.scope import run_unjudged

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

custom_fwd = partial(torch.amp.custom_fwd, device_type="npu")
custom_bwd = partial(torch.amp.custom_bwd, device_type="npu")


class autocast(torch.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """With `dynamic=False` the scale stays as it is, and no step is skipped for an overflow."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def unscale_(self, optimizer: torch.optim.Optimizer) -> None:
        # torch's scaler casts its scale to double, which the vendor's does not.
        run_unjudged("GradScaler.unscale_", super().unscale_, optimizer)

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> dict[torch.device, torch.Tensor]:
        overflows = super()._unscale_grads_(*args, **kwargs)
        return overflows if self._dynamic else {device: found.zero_() for device, found in overflows.items()}

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        super().update(self.get_scale() if new_scale is None and not self._dynamic else new_scale)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"dynamic": self._dynamic} if self.is_enabled() else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)
