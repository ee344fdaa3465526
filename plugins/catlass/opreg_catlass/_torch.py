"""The private torch APIs that this package uses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C

below_autograd = _C._AutoDispatchBelowAutograd
transforms_are_active: Callable[[], bool] = _C._are_functorch_transforms_active


def constant_in_traces(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without importing Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
