"""`torch_npu.optim`: the fused optimizers that torch has no twin of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, required

from opreg_sim.rules.verdicts import refuse
from opreg_sim.standins.optim import NpuFusedOptimizerBase
from opreg_sim.state import settings

__all__ = ["NpuFusedAdamP", "NpuFusedBertAdam", "NpuFusedLamb", "NpuFusedRMSpropTF"]

Group = dict[str, Any]

# BertAdam's share of the learning rate after the warm-up, from the shares of the run done and of the warm-up.
_SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda done, warmup: 1.0,
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_linear": lambda done, warmup: max((1 - done) / (1 - warmup), 0.0),
    "warmup_poly": lambda done, warmup: (1 - done) ** 0.5,
}


def _require(below: float = math.inf, **values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < below:
            raise ValueError(f"Invalid {name}: it must be in [0, {below}), got {value}.")


class _OneByOne(NpuFusedOptimizerBase):
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else torch.enable_grad()(closure)()
        self._prepare()
        for group in self.param_groups:
            if parameters := [p for p in group["params"] if p.grad is not None]:
                self._step_group(group, parameters)
        return loss

    def _prepare(self) -> None:
        """Whatever a step needs of all groups."""

    def _step_group(self, group: Group, parameters: list[Tensor]) -> None:
        for p in parameters:
            self.state[p]["step"] = self.state[p].get("step", 0) + 1
            self._update(group, p, p.grad)

    def _update(self, group: Group, p: Tensor, grad: Any) -> None:
        raise NotImplementedError

    def _buffer(self, p: Tensor, name: str, start: float = 0) -> Tensor:
        if name not in self.state[p]:
            self.state[p][name] = torch.full_like(p, start)
        buffer: Tensor = self.state[p][name]
        return buffer

    def _moments(self, p: Tensor, grad: Any, beta1: float, beta2: float) -> tuple[Tensor, Tensor]:
        """Adam's two running means, brought up to date."""
        return (
            self._buffer(p, "exp_avg").mul_(beta1).add_(grad, alpha=1 - beta1),
            self._buffer(p, "exp_avg_sq").mul_(beta2).addcmul_(grad, grad, value=1 - beta2),
        )


class NpuFusedLamb(_OneByOne):
    """Adam without bias correction, with each tensor's step as long as the tensor, up to 10, times `lr`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        _require(lr=lr, eps=eps)
        _require(1, beta1=betas[0], beta2=betas[1])
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        self.adam, self.use_global_grad_norm = adam, use_global_grad_norm
        self._divisor = 1.0

    def _prepare(self) -> None:
        if not self.use_global_grad_norm:
            return
        if settings().limits:
            refuse(
                "NpuFusedLamb.step",
                "With use_global_grad_norm=True, torch_npu 2.13.0 calls a method that it lacks.",
                quote="object has no attribute 'get_optimizer_combined_grads'",
                cure="Call clip_grad_norm_fused_(1.0) before each step instead.",
            )
        grads = [p.grad.float() for group in self.param_groups for p in group["params"] if p.grad is not None]
        self._divisor = max(float(torch.nn.utils.get_total_norm(grads)), 1.0)

    def _update(self, group: Group, p: Tensor, grad: Any) -> None:
        mean, square = self._moments(p, grad / self._divisor, *group["betas"])
        direction = (mean / (square.sqrt() + group["eps"])).add_(p, alpha=group["weight_decay"])
        if not self.adam:
            size, length = p.norm().clamp(max=10), direction.norm()
            direction *= (size / length).masked_fill((size == 0) | (length == 0), 1)
        p.sub_(direction, alpha=group["lr"])


class NpuFusedAdamP(_OneByOne):
    """AdamW that drops the part of a step which would only rescale a weight whose scale does not matter."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        adam = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, adam | {"delta": delta, "wd_ratio": wd_ratio, "nesterov": nesterov})

    def _update(self, group: Group, p: Tensor, grad: Any) -> None:
        (beta1, beta2), eps, step = group["betas"], group["eps"], self.state[p]["step"]
        mean, square = self._moments(p, grad, beta1, beta2)
        ahead = beta1 * mean + (1 - beta1) * grad if group["nesterov"] else mean
        direction = ahead / (square.sqrt() / math.sqrt(1 - beta2**step) + eps)
        decay = max(group["weight_decay"], 0)
        # A gradient at right angles to each output channel, or else to the whole weight, gives that away.
        for rows in (len(p), 1) if p.dim() > 1 else ():
            units, pulls = (_unit_rows(tensor.reshape(rows, -1), eps) for tensor in (p, grad))
            if (units * pulls).sum(1).abs().max() < group["delta"] / math.sqrt(units.shape[1]):
                along = (units * direction.reshape(rows, -1)).sum(1, keepdim=True)
                direction -= (units * along).reshape(p.shape)
                decay *= group["wd_ratio"]
                break
        p.mul_(1 - group["lr"] * decay).sub_(direction, alpha=group["lr"] / (1 - beta1**step))


def _unit_rows(matrix: Tensor, eps: float) -> Tensor:
    units: Tensor = matrix / (matrix.norm(dim=1, keepdim=True) + eps)
    return units


class NpuFusedBertAdam(_OneByOne):
    """AdamW without bias correction, with clipping and a schedule of its own.

    As with the vendor, the count of steps is not in the state dict, so a resumed run warms up again.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Any = required,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        _require(lr=0 if lr is required else lr, e=e)
        _require(1, warmup=0 if warmup == -1 else warmup, b1=b1, b2=b2)
        if schedule not in _SCHEDULES:
            raise ValueError(
                f"Invalid schedule: it must be one of {', '.join(_SCHEDULES)}, got {schedule!r}."
            )
        timing = {"lr": lr, "schedule": schedule, "warmup": warmup, "t_total": t_total}
        adam = {"b1": b1, "b2": b2, "e": e, "weight_decay": weight_decay, "max_grad_norm": max_grad_norm}
        super().__init__(params, timing | adam)
        self.max_grad_norm = max_grad_norm
        self._steps: Counter[Tensor] = Counter()

    def _step_group(self, group: Group, parameters: list[Tensor]) -> None:
        first = parameters[0]
        rate = group["lr"] * _scheduled(group, self.state[first].get("step", 0) + self._steps[first])
        self._steps.update(parameters)
        if self.max_grad_norm > 0:
            for dtype in {p.dtype for p in parameters}:
                self._clip([p for p in parameters if p.dtype == dtype], self.max_grad_norm)
        for p in parameters:
            self.state[p].setdefault("step", 0)
            mean, square = self._moments(p, p.grad, group["b1"], group["b2"])
            direction = (mean / (square.sqrt() + group["e"])).add_(p, alpha=max(group["weight_decay"], 0))
            p.sub_(direction * rate)


def _scheduled(group: Group, steps: int) -> float:
    if group["t_total"] == -1:
        return 1.0
    done: float = steps / group["t_total"]
    if done < group["warmup"]:
        return float(done / group["warmup"])
    if group["schedule"] == "warmup_cosine" and settings().limits:
        refuse(
            "NpuFusedBertAdam.step",
            "Once the warm-up of schedule='warmup_cosine' ends, torch_npu 2.13.0 gives torch.cos a number.",
            quote="cos(): argument 'input' (position 1) must be Tensor, not float",
            cure="Leave t_total at -1, and use a scheduler of torch.optim.lr_scheduler.",
        )
    if group["schedule"] == "warmup_poly" and done > 1:
        raise RuntimeError(f"schedule='warmup_poly' has no rate after t_total={group['t_total']} steps.")
    return _SCHEDULES[group["schedule"]](done, group["warmup"])


class NpuFusedRMSpropTF(_OneByOne):
    """RMSprop as TensorFlow has it: the mean square starts at 1, and `eps` is under the root."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        _require(**numbers)
        flags = {"centered": centered, "decoupled_decay": decoupled_decay, "lr_in_momentum": lr_in_momentum}
        super().__init__(params, numbers | flags)

    def _update(self, group: Group, p: Tensor, grad: Any) -> None:
        if group["decoupled_decay"]:
            p.mul_(1 - group["weight_decay"])
        else:
            grad = grad.add(p, alpha=group["weight_decay"])
        spread = self._buffer(p, "square_avg", 1).lerp_(grad.square(), 1 - group["alpha"])
        if group["centered"]:
            spread = spread - self._buffer(p, "grad_avg").lerp_(grad, 1 - group["alpha"]).square()
        direction, rate = grad / (spread + group["eps"]).sqrt(), group["lr"]
        if group["momentum"] > 0:
            inside, rate = (rate, 1) if group["lr_in_momentum"] else (1, rate)
            direction = (
                self._buffer(p, "momentum_buffer").mul_(group["momentum"]).add_(direction, alpha=inside)
            )
        p.sub_(direction, alpha=rate)
