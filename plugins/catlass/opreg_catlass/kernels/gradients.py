"""Backwards of the floating-point matmuls, in differentiable torch ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_catlass.kernels.dense import batch_first
from opreg_catlass.kernels.operands import as_stored, logical_pair

Gradients = tuple[Tensor | None, ...]

# Each takes the gradient of the activation's result and the activation's input.
_THROUGH: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, x: grad.where(x > 0, 0),
    "silu": lambda grad, x: grad * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
    "gelu": lambda grad, x: torch.ops.aten.gelu_backward(grad, x, approximate="tanh"),
}


def matmul(call: Any, grad: Tensor) -> Gradients:
    """Serves the plain and the batched ops, whose flags follow outDType."""
    mat1, mat2, _, *flags = call.args
    return _of_operands(mat1, mat2, flags, grad, call.needs_grad)


def biased(call: Any, grad: Tensor) -> Gradients:
    mat1, mat2, bias, _, *flags = call.args
    of_bias = grad.sum(0, dtype=torch.float32).to(bias.dtype) if call.needs_grad[2] else None
    return *_of_operands(mat1, mat2, flags, grad, call.needs_grad), of_bias


def activated(activation: str) -> Callable[[Any, Tensor], Gradients]:
    def backward(call: Any, grad: Tensor) -> Gradients:
        mat1, mat2, _, *flags = call.args
        a, b = logical_pair(mat1, mat2, *flags)
        grad = _THROUGH[activation](grad.float(), _product(a.float(), b.float()))
        return _of_operands(mat1, mat2, flags, grad, call.needs_grad)

    return backward


def _of_operands(
    mat1: Tensor, mat2: Tensor, flags: Sequence[bool], grad: Tensor, needs: Sequence[bool]
) -> Gradients:
    trans_a, trans_b, nz_a, nz_b, *batch_flags = flags
    second_a, second_b = batch_flags or (False, False)
    a, b = logical_pair(batch_first(mat1, second_a), batch_first(mat2, second_b), *flags[:4])
    grad = batch_first(grad)
    return (
        _like(mat1, _product(grad, b.mT), trans_a, nz_a, second_a) if needs[0] else None,
        _like(mat2, _product(a.mT, grad), trans_b, nz_b, second_b) if needs[1] else None,
    )


def _product(a: Tensor, b: Tensor) -> Tensor:
    # Many CPUs multiply 16-bit floats dozens of times more slowly than float32.
    return a.float() @ b.float() if a.is_cpu or a.dtype != b.dtype else a @ b


def _like(operand: Tensor, grad: Tensor, trans: bool, nz: bool, batch_second: bool) -> Tensor:
    grad = as_stored(grad, operand, trans, nz)
    return grad[0] if operand.dim() == 2 else batch_first(grad, batch_second)
