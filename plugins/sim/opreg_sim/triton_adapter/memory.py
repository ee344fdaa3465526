"""Stands between the interpreter and its native loads and stores, which work on raw addresses."""

from __future__ import annotations

from typing import Any

from triton._C.libtriton import interpreter as native
from triton.runtime import interpreter

from opreg_sim.errors import NotSimulatedError, not_simulated


def _bits(values: Any) -> Any:
    """The native code does not know the types of ml_dtypes."""
    return values.view(f"u{values.itemsize}")


class _Memory:
    def load(self, addresses: Any, mask: Any, other: Any, dtype: Any) -> Any:
        other = _bits(other)
        return native.load(addresses, mask, other, other.dtype).view(dtype)

    def store(self, addresses: Any, values: Any, mask: Any) -> None:
        native.store(addresses, _bits(values), mask)

    def atomic_rmw(self, op: Any, addresses: Any, values: Any, mask: Any, ordering: Any) -> Any:
        if values.dtype.name == "bfloat16":
            raise NotSimulatedError(f"{not_simulated('An atomic update of bfloat16')}.")
        return native.atomic_rmw(op, addresses, values, mask, ordering)

    def atomic_cas(self, addresses: Any, expected: Any, values: Any, ordering: Any) -> Any:
        return native.atomic_cas(addresses, _bits(expected), _bits(values), ordering).view(values.dtype)


def install() -> None:
    interpreter._interpreter = _Memory()
