"""Times our code beside a peer, in turns, so that a busy machine slows both alike.

Each bench_*.py has a `measure()` that yields a `Figure` for each row, or an `Unmeasured` for one that
this machine cannot give.
"""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

Call = Callable[[], Any]
T = TypeVar("T")
_BATCH = 0.02


@dataclass(frozen=True)
class Figure:
    """Our amount and the peer's, in seconds unless `unit` says otherwise, and a target for their ratio.

    The ratio cannot be given: it is worked out from the two amounts as they are printed. Only memory, in
    "GiB", may go without a peer.
    """

    name: str
    ours: float
    peer: float | None
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "s"

    def __post_init__(self) -> None:
        if self.peer is None and self.unit != "GiB":
            raise ValueError(f"{self.name}: a speed needs a peer")
        if self.peer is not None and not (self.ours > 0 and self.peer > 0):
            raise ValueError(f"{self.name}: a ratio needs positive amounts, not {self.ours} and {self.peer}")

    @property
    def value(self) -> float:
        return _rounded(self.ours if self.peer is None else _rounded(self.ours) / _rounded(self.peer))

    @property
    def holds(self) -> bool:
        return self.share <= 1

    @property
    def share(self) -> float:
        """How much of what the target allows is used."""
        if self.at_most is not None:
            return self.value / _rounded(self.at_most)
        return 0 if self.at_least is None else _rounded(self.at_least) / self.value

    @property
    def measured(self) -> str:
        return f"{self.value:g} {self.unit}" if self.peer is None else f"{self.value:g}x"

    @property
    def target(self) -> str:
        if self.at_most is not None:
            return f"≤ {_rounded(self.at_most):g}"
        return "" if self.at_least is None else f"≥ {_rounded(self.at_least):g}"

    @property
    def detail(self) -> str:
        if self.peer is None:
            return ""
        if self.unit == "s":
            return f"{duration(self.ours)} / {duration(self.peer)}"
        return f"{_rounded(self.ours):g} / {_rounded(self.peer):g} {self.unit}"


@dataclass(frozen=True)
class Unmeasured:
    """A row that was skipped, or a benchmark that failed, with the reason."""

    name: str
    reason: str
    failed: bool = False


Row = Figure | Unmeasured


def seconds_per_call(*functions: Call, rounds: int = 15, batch: float = _BATCH) -> list[float]:
    """The median time of each function over `rounds` turns of about `batch` seconds each."""
    for function in functions:
        function()
    return _median_times(functions, rounds, batch)


def _median_times(functions: Sequence[Call], rounds: int, batch: float = _BATCH) -> list[float]:
    trial = [_timed(function, 1) for function in functions]
    counts = [max(1, int(batch / max(seconds, 1e-6))) for seconds in trial]
    # Where a turn is one call of each, the trial was one.
    turns = [trial] if max(counts) == 1 else []
    while len(turns) < rounds:
        turns.append([_timed(function, count) for function, count in zip(functions, counts, strict=True)])
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def time_ratio(
    name: str,
    ours: Call,
    *peers: Call,
    at_most: float | None = None,
    rounds: int = 15,
    agree_within: float | None = None,
) -> Figure:
    """Our time over the fastest peer's. With `agree_within`, every peer must first give our result."""
    # These calls are also the warm-up.
    result = ours()
    for peer in peers:
        theirs = peer()
        if agree_within is not None:
            check_agreement(name, result, theirs, agree_within)
    our_time, *peer_times = _median_times([ours, *peers], rounds)
    return Figure(name, our_time, min(peer_times), at_most=at_most)


def check_agreement(name: str, ours: Any, peer: Any, within: float) -> None:
    """Two tensors, or sequences of them, must differ by at most `within` times the peer's largest value."""
    if isinstance(ours, tuple | list):
        for our_part, peer_part in zip(ours, peer, strict=True):
            check_agreement(name, our_part, peer_part, within)
        return
    if ours.shape != peer.shape:
        raise AssertionError(f"{name}: our result is {list(ours.shape)} and the peer's {list(peer.shape)}")
    ours, peer = (result.detach().cpu().double() for result in (ours, peer))
    error, allowed = float((ours - peer).abs().max()), within * float(peer.abs().max())
    if not error <= allowed < float("inf"):
        raise AssertionError(
            f"{name}: ours and the peer differ by {error:.3g}, where {allowed:.3g} is allowed"
        )


def in_fresh_process(function: Callable[..., T], *args: object) -> T:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_bytes() -> int:
    """The most memory that this process has held. A child's peak starts from its parent's size."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def duration(seconds: float) -> str:
    seconds = _rounded(seconds)
    if seconds < 1e-3:
        return f"{seconds * 1e6:g} µs"
    return f"{seconds * 1e3:g} ms" if seconds < 1 else f"{seconds:g} s"


def _rounded(amount: float) -> float:
    return float(f"{amount:.3g}")


def _timed(function: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count
