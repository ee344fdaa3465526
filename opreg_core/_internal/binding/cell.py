"""The one indirection on a call's path."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

_filling = threading.Lock()


def _renew_lock() -> None:
    global _filling
    _filling = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Cell:
    """Holds the function that a wrapper calls, and works it out at the first call after each reset."""

    __slots__ = ("_choose", "_resets", "run")

    def __init__(self, choose: Callable[[], Function]) -> None:
        self._choose = choose
        self._resets = 0
        self.run: Function = self._first_call

    def reset(self) -> None:
        with _filling:
            self._resets += 1
            self.run = self._first_call

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        resets = self._resets
        # Choosing imports modules, so it happens outside the lock; doing it twice is harmless.
        chosen = self._choose()
        with _filling:
            if resets == self._resets:
                self.run = chosen
        return chosen(*args, **kwargs)
