"""Stands between the interpreter and its native loads and stores, which work on raw addresses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor
from triton._C.libtriton import interpreter as native
from triton.runtime import interpreter

from opreg_sim.errors import NotSimulatedError, not_simulated


def _bits(values: Any) -> Any:
    """The native code does not know the types of ml_dtypes."""
    return values.view(f"u{values.itemsize}")


class _Memory:
    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []
        self._overwritten: list[tuple[Any, Any, Any]] | None = None

    def load(self, addresses: Any, mask: Any, other: Any, dtype: Any) -> Any:
        other = _bits(other)
        return native.load(addresses, mask, other, other.dtype).view(dtype)

    def store(self, addresses: Any, values: Any, mask: Any) -> None:
        self._remember(addresses, values, mask)
        native.store(addresses, _bits(values), mask)

    def atomic_rmw(self, op: Any, addresses: Any, values: Any, mask: Any, ordering: Any) -> Any:
        if values.dtype.name == "bfloat16":
            raise NotSimulatedError(f"{not_simulated('An atomic update of bfloat16')}.")
        self._remember(addresses, values, mask)
        return native.atomic_rmw(op, addresses, values, mask, ordering)

    def atomic_cas(self, addresses: Any, expected: Any, values: Any, ordering: Any) -> Any:
        self._remember(addresses, values, np.ones(addresses.shape, bool))
        return native.atomic_cas(addresses, _bits(expected), _bits(values), ordering).view(values.dtype)

    @contextmanager
    def writing_only(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Take back what a block stores outside these tensors' storages, through addresses that it loads."""
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._spans = [(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]
        overwritten = self._overwritten = []
        try:
            yield
        finally:
            self._overwritten = None
            for addresses, values, mask in reversed(overwritten):
                self.store(addresses, values, mask)

    def _remember(self, addresses: Any, values: Any, mask: Any) -> None:
        if self._overwritten is None:
            return
        for start, end in self._spans:
            mask = mask & ((addresses < start) | (addresses >= end))
        if mask.any():
            self._overwritten.append((addresses, self.load(addresses, mask, values, values.dtype), mask))


memory = _Memory()


def install() -> None:
    interpreter._interpreter = memory
