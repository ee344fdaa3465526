"""What each Python function does on the way to its op. Dynamo traces this."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opreg_catlass import _torch, vendor
from opreg_catlass.declarations import ROWS
from opreg_core import ArgumentError


def named_dtype(function: str, argument: str, value: object) -> torch.dtype:
    """A dtype, from itself or from its name in any letter case."""
    found = getattr(torch, value.lower(), None) if isinstance(value, str) else value
    if not isinstance(found, torch.dtype):
        expected = "be a torch.dtype or the name of one, such as 'bfloat16'"
        raise ArgumentError(argument, expected, repr(value), function)
    return found


def namespace_for(function: str, /, **tensors: object) -> Any:
    """The namespace whose op should serve a call: the guarded one where the vendor's kernel may run."""
    on_npu = False
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor):
            on_npu = on_npu or (not tensor.is_cpu and tensor.device.type == "npu")
        elif not hasattr(tensor, "__torch_function__"):
            raise ArgumentError(name, "be a tensor", type(tensor).__name__, function)
    return torch.ops.catlass_guarded if on_npu and _needs_guard() else torch.ops.catlass


def call(function: str, op: Callable[..., Any], *args: Any) -> Any:
    """Call an op. torch reports a value of the wrong type under its raw name, so translate that."""
    if torch.compiler.is_compiling():
        return op(*args)
    try:
        return op(*args)
    except RuntimeError as error:
        found = re.match(r"\S+ Expected a value of type '(.+?)' for argument '_(\d+)'", str(error))
        if found is None:
            raise
        place = int(found[2])
        _, name, _ = ROWS[function].arguments()[place]
        raise ArgumentError(name, f"have type {found[1]}", reprlib.repr(args[place]), function) from None


def call_differentiable(function: str, op: Callable[..., Any], tensor_count: int, *args: Any) -> Any:
    """An op's autograd kernel nearly doubles the fixed cost of a call, so skip it where it has no work.

    The tensors are the first `tensor_count` arguments.
    """
    if (
        torch.compiler.is_compiling()
        or _torch.transforms_are_active()
        or (torch.is_grad_enabled() and _any_requires_grad(args[:tensor_count]))
    ):
        return call(function, op, *args)
    with _torch.below_autograd():
        return call(function, op, *args)


def _any_requires_grad(values: tuple[Any, ...]) -> bool:
    for value in values:  # noqa: SIM110 (a generator costs more than the test)
        if isinstance(value, Tensor) and value.requires_grad:
            return True
    return False


@_torch.constant_in_traces
def _needs_guard() -> bool:
    return vendor.has_kernels()
