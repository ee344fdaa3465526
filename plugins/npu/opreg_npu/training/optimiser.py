"""The AdamW step."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, described, expect, expect_device, expect_writable
from opreg_npu.tensors import expect_floats


def refuse_without_out(call: Any) -> NoReturn:
    raise ArgumentError(
        "out", "be given as (var, m, v)", "none: npu_apply_adam_w is not implemented for Tensor"
    )


def adam_w_meta(call: Any) -> tuple[Tensor, ...]:
    if call.amsgrad:
        raise ArgumentError("amsgrad", "be False, since the portable kernel does not implement it", True)
    if len(call.out) != 3:
        raise ArgumentError("out", "hold the three tensors (var, m, v)", described(call.out))
    expect_floats(grad=call.grad)
    written = {f"out[{place}]": tensor for place, tensor in enumerate(call.out)}
    for name, tensor in written.items():
        expect(name, tensor, call.grad.shape, *FLOATS)
    expect_device(call.grad.device, **written)
    expect_writable(**written)
    return tuple(call.out)


def adam_w(call: Any) -> tuple[Tensor, ...]:
    results = adam_w_meta(call)
    first_correction = _correction("beta1", call.beta1_power, call.beta1)
    second_correction = _correction("beta2", call.beta2_power, call.beta2)
    var, m, v = (tensor.float() for tensor in results)
    grad = call.grad.float()
    m.mul_(call.beta1).add_(grad, alpha=call.beta1 - 1 if call.maximize else 1 - call.beta1)
    v.mul_(call.beta2).addcmul_(grad, grad, value=1 - call.beta2)
    denominator = (v / second_correction).sqrt_().add_(call.epsilon)
    var.mul_(1 - call.lr * call.weight_decay).addcdiv_(m, denominator, value=-call.lr / first_correction)
    for result, wide in zip(results, (var, m, v), strict=True):
        if wide is not result:
            result.copy_(wide)
    return results


def _correction(name: str, power: float, beta: float) -> float:
    if power * beta >= 1:
        raise ArgumentError(f"{name}_power * {name}", "be below 1", f"{power} * {beta}")
    return 1 - power * beta
