"""Plain and gated activations, and their gradients."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_choice, expect_writable
from opreg_core.maths.activations import clipped_swiglu, halves, swiglu
from opreg_npu.tensors import checked_dim, expect_floats, expect_multiple, rounded

_FAST_GELU_SLOPE = 1.702
_GELU_FORMS = ("none", "tanh")


def npu_swiglu(input: Tensor, dim: int) -> Tensor:
    return rounded(swiglu(*_halves("input", input, dim)), input.dtype)


def npu_swiglu_backward(grad_output: Tensor, input: Tensor, dim: int) -> Tensor:
    gate, other = _halves("input", input, dim)
    expect("grad_output", grad_output, gate.shape, *FLOATS)
    grad, gate = grad_output.float(), gate.float()
    parts = [_through_sigmoid_gate(grad * other, gate), swiglu(gate, grad)]
    return torch.cat([part.to(input.dtype) for part in parts], dim).contiguous()


def swiglu_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": torch.ops.npu.npu_swiglu_backward(grad, call.input, call.dim)}


def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None,
    dim: int,
    alpha: float,
    limit: float,
    bias: float,
    interleaved: bool,
) -> Tensor:
    shape = _halves("x", x, dim)[0].shape
    matrix = x.reshape(math.prod(x.shape[:dim]), math.prod(x.shape[dim:]))
    gate, other = (matrix[:, 0::2], matrix[:, 1::2]) if interleaved else halves(matrix)
    y = clipped_swiglu(gate, other, alpha, limit, bias)
    if group_index is not None:
        expect("group_index", group_index, ("groups",), *INDICES)
        y = y.where(torch.arange(y.shape[0], device=x.device)[:, None] < group_index.sum(), 0)
    return rounded(y.reshape(shape), x.dtype)


def npu_geglu(input: Tensor, dim: int, approximate: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    gate, other = _geglu_halves(input, dim, approximate, activate_left)
    gelu = functional.gelu(gate.float(), approximate=_GELU_FORMS[approximate])
    return rounded(gelu * other, input.dtype), rounded(gelu, input.dtype)


def npu_geglu_grad(
    grad_output: Tensor, input: Tensor, gelu: Tensor, dim: int, approximate: int, activate_left: bool
) -> Tensor:
    gate, other = _geglu_halves(input, dim, approximate, activate_left)
    expect("grad_output", grad_output, gate.shape, *FLOATS)
    expect("gelu", gelu, gate.shape, *FLOATS)
    grad = grad_output.float()
    parts = [_through_gelu(grad * other, gate, _GELU_FORMS[approximate]), grad * gelu]
    return rounded(torch.cat(parts if activate_left else parts[::-1], dim), input.dtype)


def geglu_gradients(call: Call, grad: Tensor, _: None) -> dict[str, Tensor]:
    options = call.dim, call.approximate, call.activate_left
    return {"input": torch.ops.npu.npu_geglu_grad(grad, call.input, call.outputs[1], *options)}


def fast_gelu(input: Tensor) -> Tensor:
    expect_floats(input=input)
    x = input.float()
    return rounded(x * (_FAST_GELU_SLOPE * x).sigmoid(), input.dtype)


def npu_fast_gelu_backward(grad: Tensor, input: Tensor) -> Tensor:
    expect_floats(input=input)
    expect("grad", grad, input.shape, *FLOATS)
    return rounded(_through_sigmoid_gate(grad, _FAST_GELU_SLOPE * input.float()), grad.dtype)


def fast_gelu_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": torch.ops.npu.npu_fast_gelu_backward(grad, call.input)}


def npu_gelu(input: Tensor, *, approximate: str) -> Tensor:
    expect_floats(input=input)
    return rounded(functional.gelu(input.float(), approximate=_gelu_form(approximate)), input.dtype)


def npu_gelu_backward(grad_output: Tensor, input: Tensor, *, approximate: str) -> Tensor:
    expect_floats(grad_output=grad_output, input=input)
    sizes = zip(reversed(grad_output.shape), reversed(input.shape), strict=False)
    if any(one != other and one != 1 and other != 1 for one, other in sizes):
        raise ArgumentError(
            "grad_output", f"broadcast with input {list(input.shape)}", list(grad_output.shape)
        )
    grad, x = torch.broadcast_tensors(grad_output, input)
    return rounded(_through_gelu(grad, x, _gelu_form(approximate)), torch.result_type(grad_output, input))


def gelu_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": torch.ops.npu.npu_gelu_backward(grad, call.input, approximate=call.approximate)}


def npu_gelu_mul(input: Tensor, *, approximate: str) -> Tensor:
    expect_floats(input=input)
    expect_multiple("input", input, 2)
    gate, other = halves(input)
    return rounded(functional.gelu(gate.float(), approximate=_gelu_form(approximate)) * other, input.dtype)


def npu_silu(input: Tensor) -> Tensor:
    expect_floats(input=input)
    return functional.silu(input).contiguous()


def npu_silu__meta(input: Tensor) -> Tensor:
    expect_floats(input=input)
    expect_writable(input=input)
    return input


def npu_silu_(input: Tensor) -> Tensor:
    return functional.silu(npu_silu__meta(input), inplace=True)


def npu_silu_backward(grad_output: Tensor, x0: Tensor, x1: Tensor) -> Tensor:
    expect_floats(x0=x0)
    expect("grad_output", grad_output, x0.shape, *FLOATS)
    expect("x1", x1, x0.shape, *FLOATS)
    result = x1.float()
    return rounded(grad_output * (result + x0.float().sigmoid() * (1 - result)), grad_output.dtype)


def silu_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": torch.ops.npu.npu_silu_backward(grad, call.input, call.outputs[0])}


def _halves(name: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    expect_floats(**{name: x})
    expect_multiple(name, x, 2, checked_dim("dim", dim, x))
    return halves(x, dim)


def _geglu_halves(input: Tensor, dim: int, approximate: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    """The gate, and the other half."""
    expect_choice("approximate", approximate, (0, 1))
    first, second = _halves("input", input, dim)
    return (first, second) if activate_left else (second, first)


def _gelu_form(approximate: str) -> str:
    if approximate not in _GELU_FORMS:
        raise ArgumentError("approximate argument", "be either none or tanh", repr(approximate))
    return approximate


def _through_gelu(grad: Tensor, x: Tensor, form: str) -> Tensor:
    found: Tensor = torch.ops.aten.gelu_backward(grad.float(), x.float(), approximate=form)
    return found


def _through_sigmoid_gate(grad: Tensor, x: Tensor) -> Tensor:
    """`grad` times the derivative of `x * sigmoid(x)`, for a float32 `x`."""
    opened = x.sigmoid()
    return grad * opened * (1 + x * (1 - opened))
