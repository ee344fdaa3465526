"""`torch_npu.optim`: torch's optimizers with the fused ones' signatures and rules."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, required

__all__ = [
    "NpuFusedAdadelta",
    "NpuFusedAdam",
    "NpuFusedAdamW",
    "NpuFusedOptimizerBase",
    "NpuFusedRMSprop",
    "NpuFusedSGD",
]


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    def __init__(self, params: ParamsT, default: dict[str, Any]) -> None:
        super().__init__(params, default)
        self.is_fused_optimizer = True
        self.register_step_pre_hook(_check_dtypes)

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError("set_to_none is not supported in fused optimizers.")
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        return self._clip(_with_gradients(self), max_norm, norm_type)

    @staticmethod
    def _clip(parameters: list[Tensor], max_norm: float, norm_type: float = 2) -> Tensor:
        gradients = [p.grad.float() for p in parameters if p.grad is not None]
        total = torch.nn.utils.get_total_norm(gradients, norm_type)
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, total)
        return total


def _with_gradients(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


def _check_dtypes(optimizer: torch.optim.Optimizer, *call: object) -> None:
    for parameter in _with_gradients(optimizer):
        if parameter.dtype not in (torch.float32, torch.float16):
            raise TypeError(f"A fused optimizer takes float32 or float16 parameters, got {parameter.dtype}.")


class NpuFusedAdam(torch.optim.Adam, NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedAdamW(torch.optim.AdamW, NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedSGD(torch.optim.SGD, NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: Any = required,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        groups: list[Any] = list(params)
        if lr is required and not all(isinstance(group, dict) and "lr" in group for group in groups):
            raise ValueError("NpuFusedSGD needs lr, as an argument or in every parameter group.")
        super().__init__(groups, 0.0 if lr is required else lr, momentum, dampening, weight_decay, nesterov)
        self.defaults["lr"] = lr


class NpuFusedAdadelta(torch.optim.Adadelta, NpuFusedOptimizerBase):
    def __init__(
        self, params: ParamsT, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr, rho, eps, weight_decay)


class NpuFusedRMSprop(torch.optim.RMSprop, NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr, alpha, eps, weight_decay, momentum, centered)
