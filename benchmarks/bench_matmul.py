"""CATLASS's portable matmuls against torch's own, in float32, in 16 bits and by widening."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from harness import Figure, duration, seconds_per_call, time_ratio

import opreg_catlass

SIZE = 1024
ROWS = (1, 2, 4, 5, 8, 32, 256, 4096)
ALLOWANCE = 30e-6


def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    yield from against_float32()
    for dtype in (torch.float16, torch.bfloat16):
        for trans_b in (False, True):
            yield worst_over_rows(dtype, trans_b, SIZE, ROWS)
            yield worst_over_rows(dtype, trans_b, 3 * SIZE, ROWS[:5])


def against_float32() -> Iterator[Figure]:
    a, b = torch.randn(2, SIZE, SIZE)
    quantised = (*torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8), *torch.rand(2, SIZE) / 100)
    cases = [
        ("basic_matmul", "float16", (a.half(), b.half(), torch.float16), 1.25),
        ("basic_matmul", "bfloat16", (a.bfloat16(), b.bfloat16(), torch.bfloat16), 1.25),
        ("quant_matmul", "int8", quantised, 2.0),
    ]
    for name, dtype, args, target in cases:
        ours = partial(getattr(opreg_catlass, name), *args)
        yield time_ratio(f"{name} {SIZE}³ {dtype} / float32 mm", ours, lambda: torch.mm(a, b), at_most=target)


def worst_over_rows(dtype: torch.dtype, trans_b: bool, size: int, row_counts: tuple[int, ...]) -> Figure:
    """The worst ratio, less the allowance, to the better of `torch.matmul` and widening."""
    weight = torch.randn(size, size).to(dtype)
    b = weight.t() if trans_b else weight
    peers = [lambda a: (a.float() @ b.float()).to(dtype), lambda a: a @ b]
    results = []
    for rows in row_counts:
        a = torch.randn(rows, size).to(dtype)
        ours = partial(opreg_catlass.basic_matmul, a, weight, dtype, transB=trans_b)
        time, *others = seconds_per_call(ours, *(partial(peer, a) for peer in peers), rounds=15, batch=0.01)
        best = min(others)
        results.append(((time - ALLOWANCE) / best, f"M = {rows}: {duration(time)} / {duration(best)}"))
        # Without 16-bit instructions torch.matmul only falls further behind, and would take minutes.
        if others[-1] > 3 * others[0]:
            del peers[1:]
    ratio, detail = max(results)
    layout = ", transB" if trans_b else ""
    name = f"basic_matmul {str(dtype).removeprefix('torch.')} {size}²{layout}, M 1 to {row_counts[-1]}"
    return Figure(f"{name} / best of torch", ratio, at_most=1.15, detail=detail)
