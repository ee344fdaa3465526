"""What the registry itself costs: a call, the import, and registering many ops."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from harness import Figure, time_ratio

import opreg
from opreg_core import Family, Kernel, Meta, Op, hookimpl

IMPORT = """
import time
start = time.perf_counter()
import torch
middle = time.perf_counter()
import opreg
print(time.perf_counter() - middle, middle - start)
"""

REGISTER = """
import sys, time, types, torch, opreg
from opreg_core import Kernel, Meta, Op, hookimpl

def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2

names = [f"many::op{number}" for number in range(int(sys.argv[1]))]
start = time.perf_counter()
opreg.register_plugin(types.SimpleNamespace(
    opreg_ops=hookimpl(lambda: [Op(f"{name}(Tensor x) -> Tensor") for name in names]),
    opreg_kernels=hookimpl(lambda: [Kernel(name, double, provider="portable") for name in names]),
    opreg_metas=hookimpl(lambda: [Meta(name, double) for name in names]),
))
print(time.perf_counter() - start, flush=True)
import os; os._exit(0)
"""


def median_in_fresh_processes(runs: int, code: str, *args: str) -> list[float]:
    outputs = [subprocess.check_output([sys.executable, "-c", code, *args]) for _ in range(runs)]
    return [statistics.median(map(float, column)) for column in zip(*map(bytes.split, outputs), strict=True)]


def clone(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


def call_overhead() -> Iterator[Figure]:
    library = torch.library.Library("bench", "FRAGMENT")
    library.define("bare(Tensor x) -> Tensor")
    library.impl("bare", clone, "CompositeExplicitAutograd")
    torch.library.custom_op("bench::custom", clone, mutates_args=())
    plugin = SimpleNamespace(
        opreg_ops=hookimpl(lambda: [Op("bench::ours(Tensor x) -> Tensor")]),
        opreg_kernels=hookimpl(lambda: [Kernel("bench::ours", clone, provider="portable")]),
        opreg_metas=hookimpl(lambda: [Meta("bench::ours", clone)]),
    )
    x = torch.ones(8)
    with opreg.register_plugin(plugin):
        ours, bare, custom = torch.ops.bench.ours, torch.ops.bench.bare, torch.ops.bench.custom
        yield time_ratio(
            "A call / bare Library.impl", lambda: ours(x), lambda: bare(x), at_most=1.2, rounds=61
        )
        yield time_ratio("A call / custom_op", lambda: ours(x), lambda: custom(x), at_most=1 / 3, rounds=61)


def training_overhead() -> Iterator[Figure]:
    def backward(call: Any, grad: torch.Tensor) -> torch.Tensor:
        return grad * call.x

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs)

    custom = torch.library.custom_op("bench::custom_trained", clone, mutates_args=())
    custom.register_autograd(lambda ctx, grad: grad * ctx.saved_tensors[0], setup_context=save)
    family = Family("bench", "bench")
    family.op("trained(Tensor x) -> Tensor", clone, meta=clone, backward=backward)
    x, grad = torch.ones(8, requires_grad=True), torch.ones(8)
    with opreg.register_plugin(SimpleNamespace(opreg_families=hookimpl(lambda: [family]))):
        ours, theirs = torch.ops.bench.trained, torch.ops.bench.custom_trained
        yield time_ratio(
            "A forward and backward / custom_op",
            lambda: ours(x).backward(grad),
            lambda: theirs(x).backward(grad),
            at_most=1,
            rounds=61,
        )


def measure() -> Iterator[Figure]:
    yield from call_overhead()
    yield from training_overhead()
    yield Figure(
        "import opreg, all plugins / import torch", *median_in_fresh_processes(3, IMPORT), at_most=0.1
    )
    (many,) = median_in_fresh_processes(1, REGISTER, "10000")
    (few,) = median_in_fresh_processes(3, REGISTER, "1000")
    yield Figure("Registering 10,000 ops / 1,000 ops", many, few, at_most=12)
