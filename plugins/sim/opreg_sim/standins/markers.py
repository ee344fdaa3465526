"""`torch.npu.mstx`: markers for the vendor's tools, which are not here to receive them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import TypeVar

__all__ = ["mstx"]

T = TypeVar("T")

_range_ids = count(1)


class mstx:
    @staticmethod
    def mark(message: str, stream: object = None, domain: str = "default") -> None:
        return None

    @staticmethod
    def range_start(message: str, stream: object = None, domain: str = "default") -> int:
        return next(_range_ids)

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        return None

    @staticmethod
    def mstx_range(message: str, stream: object = None, domain: str = "default") -> Callable[[T], T]:
        return lambda function: function
