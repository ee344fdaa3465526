"""Times our code beside a peer, in turns, so that a busy machine slows both alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measured value against its target. The unit "x" marks a ratio to the peer."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "x"
    detail: str = ""

    @property
    def holds(self) -> bool:
        return self.share <= 1

    @property
    def share(self) -> float:
        """How much of what the target allows is used."""
        if self.at_most is not None:
            return self.value / self.at_most
        return 0 if self.at_least is None else self.at_least / self.value

    @property
    def measured(self) -> str:
        return f"{self.value:.3g}{self.unit if self.unit == 'x' else ' ' + self.unit}"

    @property
    def target(self) -> str:
        if self.at_most is not None:
            return f"≤ {self.at_most:.3g}"
        return "" if self.at_least is None else f"≥ {self.at_least:.3g}"


def seconds_per_call(*functions: Callable[[], object], rounds: int = 15, batch: float = 0.02) -> list[float]:
    """The median time of each function over `rounds` turns of about `batch` seconds each."""
    counts = []
    for function in functions:
        function()
        counts.append(max(1, int(batch / max(_timed(function, 1), 1e-6))))
    turns = [
        [_timed(function, count) for function, count in zip(functions, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def time_ratio(
    name: str, ours: Callable[[], object], peer: Callable[[], object], *, at_most: float, rounds: int = 15
) -> Figure:
    our_time, peer_time = seconds_per_call(ours, peer, rounds=rounds)
    detail = f"{duration(our_time)} / {duration(peer_time)}"
    return Figure(name, our_time / peer_time, at_most=at_most, detail=detail)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def _timed(function: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count
