"""What a package's Python functions do on the way to their ops. Dynamo traces this."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core.errors import ArgumentError
from opreg_core.services import vendor_is_loaded


def needs_guard(namespace: str, device: str, *values: object) -> bool:
    """Whether a call with these tensors, or lists of them, may reach the vendor's kernel."""
    for value in values:
        if isinstance(value, Tensor):
            if device == "cpu" if value.is_cpu else value.device.type == device:
                return vendor_is_loaded(namespace) or _is_simulated(device)
        elif isinstance(value, (list, tuple)) and needs_guard(namespace, device, *value):
            return True
    return False


def _is_simulated(device: str) -> bool:
    """A simulator stands in for the vendor's kernels, whether or not they are installed."""
    return hasattr(getattr(torch, device, None), "__opreg_simulated__")


vars(_is_simulated)["_dynamo_marked_constant"] = True


def named_dtype(function: str, argument: str, value: object) -> torch.dtype:
    """A dtype, from itself or from its name in any letter case."""
    found = getattr(torch, value.lower().removeprefix("torch."), None) if isinstance(value, str) else value
    if not isinstance(found, torch.dtype):
        expected = "be a torch.dtype or the name of one, such as 'bfloat16'"
        raise ArgumentError(argument, expected, repr(value), function)
    return found


def expect_tensors(function: str, /, **tensors: object) -> None:
    """torch would take None, and hand it to a kernel."""
    for name, tensor in tensors.items():
        if not (isinstance(tensor, Tensor) or hasattr(tensor, "__torch_function__")):
            raise ArgumentError(name, "be a tensor", type(tensor).__name__, function)


def call_numbered(function: str, names: Sequence[str], op: Callable[..., Any], *args: Any) -> Any:
    """torch reports a value of the wrong type under its number, so put the name in its place."""
    if torch.compiler.is_compiling():
        return op(*args)
    try:
        return op(*args)
    except RuntimeError as error:
        found = re.match(r"\S+ Expected a value of type '(.+?)' for argument '_(\d+)'", str(error))
        if found is None:
            raise
        place = int(found[2])
        raise ArgumentError(
            names[place], f"have type {found[1]}", reprlib.repr(args[place]), function
        ) from None
