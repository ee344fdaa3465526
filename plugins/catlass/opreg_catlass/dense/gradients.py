"""Backwards of the floating-point matmuls, in differentiable torch ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from opreg_catlass.dense.kernels import batch_first
from opreg_catlass.operands import by_nz_flag
from opreg_core import Call

Gradients = tuple[Tensor | None, ...]

# Each takes the gradient of the activation's result and the activation's input.
_THROUGH: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, x: grad.where(x > 0, 0),
    "silu": lambda grad, x: grad * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
    "gelu": lambda grad, x: torch.ops.aten.gelu_backward(grad, x, approximate="tanh"),
}


def matmul(call: Call, grad: Tensor) -> Gradients:
    """Serves the plain and the batched ops, whose flags follow outDType."""
    return _of_operands(call, call.args[3:], grad)


def biased(call: Call, grad: Tensor) -> Gradients:
    of_bias = grad.sum(0, dtype=torch.float32).to(call.bias.dtype) if call.wants("bias") else None
    return *_of_operands(call, call.args[4:], grad), of_bias


def activated(activation: str) -> Callable[[Call, Tensor], Gradients]:
    def backward(call: Call, grad: Tensor) -> Gradients:
        a, b = _matrices(call, call.args[3:])
        return matmul(call, _THROUGH[activation](grad.float(), _product(a.float(), b.float())[0]))

    return backward


def _layouts(flags: Sequence[bool]) -> tuple[Sequence[bool], Sequence[bool]]:
    """Each operand's transpose flag, NZ flag and, if the op has one, batch flag."""
    return flags[::2], flags[1::2]


def _matrices(call: Call, flags: Sequence[bool]) -> tuple[Tensor, Tensor]:
    of_a, of_b = _layouts(flags)
    return _batch_of(call.mat1, *of_a), _batch_of(call.mat2, *of_b)


def _of_operands(call: Call, flags: Sequence[bool], grad: Tensor) -> Gradients:
    (a, b), (of_a, of_b), grad = _matrices(call, flags), _layouts(flags), batch_first(grad)
    return (
        _like(call.mat1, _product(grad, b.mT), *of_a) if call.wants("mat1") else None,
        _like(call.mat2, _product(a.mT, grad), *of_b) if call.wants("mat2") else None,
    )


def _product(a: Tensor, b: Tensor) -> Tensor:
    # Many CPUs multiply 16-bit floats dozens of times more slowly than float32.
    return a.float() @ b.float() if a.is_cpu or a.dtype != b.dtype else a @ b


def _batch_of(operand: Tensor, trans: bool, nz: bool, batch_second: bool = False) -> Tensor:
    batch = batch_first(operand, batch_second)
    batch = by_nz_flag(operand, batch) if nz else batch
    return batch.mT if trans else batch


def _like(operand: Tensor, grad: Tensor, trans: bool, nz: bool, batch_second: bool = False) -> Tensor:
    """The inverse of `_batch_of`, in the operand's dtype."""
    grad = (grad.mT if trans else grad).to(operand.dtype)
    grad = by_nz_flag(operand, grad, encode=True) if nz else grad
    return grad[0] if operand.dim() == 2 else batch_first(grad, batch_second)
