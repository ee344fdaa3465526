"""The private torch APIs that this package uses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def constant_in_traces(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without importing Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
