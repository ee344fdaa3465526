"""Argument checks that several families share."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import either


def option(name: str, value: str | None, choices: Sequence[str]) -> str:
    """A string option's value. None selects the first choice."""
    if value is None:
        return choices[0]
    if value not in choices:
        # Callers of the vendor's ops match on the words in brackets.
        raise ArgumentError(name, f"be {either(map(repr, choices))}", f"{value!r} (Unsupported {name} value)")
    return value


def write_back(tensor: Tensor, reshaped: Tensor) -> None:
    """Bring what was written into `tensor.reshape(...)` home, if that had to be a copy."""
    if reshaped.data_ptr() != tensor.data_ptr():
        tensor.copy_(reshaped.view(tensor.shape))
