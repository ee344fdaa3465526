"""What the chip's rules add to the simulator's cost of an op that they let pass."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

import torch
from harness import Call, Figure

import opreg_sim

ROUNDS, CALLS = 201, 40


def cpu_seconds(call: Call, *, limits: bool) -> float:
    """The difference is a microsecond or two, which the clock on the wall would lose among other programs."""
    opreg_sim.enable(limits=limits)
    call()
    start = time.thread_time()
    for _ in range(CALLS):
        call()
    return (time.thread_time() - start) / CALLS


def measure() -> Iterator[Figure]:
    opreg_sim.enable()
    x, y, out = (torch.randn(8, 8, device="npu") for _ in range(3))
    index = torch.arange(4, device="npu")
    cases: list[tuple[str, str, Call]] = [
        ("910B", "An addition", lambda: x + y),
        ("910B", "An addition in place", lambda: out.add_(y)),
        ("910B", "matmul", lambda: x @ y),
        ("910B", "Indexing", lambda: x[index]),
        ("910B", "A cast", x.half),
        # The 950 also looks at each tensor's format.
        ("950", "An addition", lambda: x + y),
    ]
    for chip, name, call in cases:
        opreg_sim.enable(chip)
        turns = [[cpu_seconds(call, limits=on) for on in (True, False)] for _ in range(ROUNDS)]
        on, off = map(statistics.median, zip(*turns, strict=True))
        yield Figure(f"{name} on the {chip}, limits on / off", on, off, at_most=1.1)
