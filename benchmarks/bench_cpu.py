"""The provider cpu against one read of its data and against torch's best, through the registry.

Calls take turns over copies of their operands, so none finds its data in the CPU's cache. The targets are
measured on all of torch's threads.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import torch
from bench_attention import DTYPES, decode_inputs, decode_step
from bench_generate import NEW_TOKENS, against_transformers, load
from harness import Call, Figure, Row, Unmeasured, seconds_per_call, time_ratio
from peers import as_given_and_widened, float32_products, folded_decode, int_mm_is_a_peer
from torch import Tensor

import opreg
import opreg_catlass
from opreg_core.dtypes import dtype_name

COLD_BYTES = 256 << 20
SIZE, CONTEXT = 1024, 32
# A round holds one step, so a steady median needs many.
STEP_ROUNDS = 101


def copies(*operands: Tensor) -> list[list[Tensor]]:
    count = -(-COLD_BYTES // sum(operand.nbytes for operand in operands))
    return [[operand.clone() for operand in operands] for _ in range(count)]


def in_turns(calls: Iterable[Call]) -> Call:
    turns = cycle(list(calls))
    return lambda: next(turns)()


def cold(function: Callable[..., Any], *operands: Tensor) -> Call:
    return in_turns(partial(function, *copy) for copy in copies(*operands))


def one_read(size: int) -> list[Call]:
    """torch's two quickest ways through so many bytes."""
    data, ones = torch.ones(size // (4 * SIZE), SIZE), torch.ones(SIZE)
    turns = cycle(copies(data))
    return [lambda: next(turns)[0].sum(), lambda: next(turns)[0] @ ones]


def scaling(name: str, ours: Call, rounds: int = 9) -> Row:
    name = f"{name}: two threads / one"
    if len(os.sched_getaffinity(0)) < 2:
        return Unmeasured(name, "there is one core")

    def on(threads: int) -> None:
        torch.set_num_threads(threads)
        ours()

    before = torch.get_num_threads()
    times = seconds_per_call(partial(on, 2), partial(on, 1), rounds=rounds)
    torch.set_num_threads(before)
    return Figure(name, *times)


def decode(dtype: torch.dtype) -> Iterator[Row]:
    inputs = query, keys, values, table, _, _ = decode_inputs(dtype, 8, 1024)
    name, ours = f"Paged decode, {dtype_name(dtype)}", cold(decode_step, *inputs)
    yield time_ratio(f"{name} / one read of the cache", ours, *one_read(2 * keys.nbytes), at_most=2.5)
    whole = [cache[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in (keys, values)]
    peers = [cold(folded_decode, *operands) for operands in as_given_and_widened(query, *whole)]
    yield time_ratio(f"{name} / folded SDPA", ours, *peers, at_most=0.55, agree_within=0.02)
    yield scaling(name, ours)


def model_step(dtype: torch.dtype, at_most: float) -> Iterator[Row]:
    example, source, _ = load(dtype)
    llama = example.PagedLlama(source)
    state = example.State(llama, [CONTEXT])
    step = partial(llama.decode, torch.tensor([1]), torch.tensor([CONTEXT], dtype=torch.int32), state)
    name, weights = (
        f"Decode step of SmolLM2, {dtype_name(dtype)}",
        sum(weight.nbytes for weight in source.parameters()),
    )
    reads = one_read(weights)
    yield time_ratio(f"{name} / one read of the weights", step, *reads, at_most=at_most, rounds=STEP_ROUNDS)
    yield scaling(name, step, STEP_ROUNDS)


def generation() -> Iterator[Row]:
    yield against_transformers("Tokens per second, one prompt, float32, native / transformers", 2.5)
    example, source, prompt = load(torch.float32)
    ours = partial(example.generate, example.PagedLlama(source), [prompt], NEW_TOKENS)
    yield scaling(f"Generating {NEW_TOKENS} tokens, float32", ours, rounds=3)


def int8() -> Iterator[Row]:
    name = f"quant_matmul, {SIZE}³, int8"
    if not int_mm_is_a_peer():
        yield Unmeasured(f"{name} / _int_mm", "this CPU has no VNNI, or oneDNN may not use it")
        return
    a, b = torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8)
    ours = cold(opreg_catlass.quant_matmul, a, b, *torch.rand(2, SIZE) / 100)
    served = ours()
    with opreg.prefer("portable"):
        torch.testing.assert_close(served, ours(), rtol=0, atol=0)
    yield time_ratio(f"{name} / _int_mm", ours, cold(torch._int_mm, a, b), at_most=1.5)
    yield scaling(name, ours)


def float16() -> Iterator[Row]:
    a, b = torch.randn(2, SIZE, SIZE).half()
    name, ours = f"basic_matmul, {SIZE}³, float16", cold(opreg_catlass.basic_matmul, a, b)
    routes = zip(*(float32_products(*pair) for pair in copies(a.float(), b.float())), strict=True)
    peers = map(in_turns, routes)
    yield time_ratio(
        f"{name} / the faster of oneDNN and MKL in float32", ours, *peers, at_most=1.25, agree_within=0.01
    )
    yield scaling(name, ours)


@torch.inference_mode()
def measure() -> Iterator[Row]:
    explanation = opreg.explain("catlass::basic_matmul")
    if explanation.provider != "cpu":
        raise RuntimeError(" ".join(str(explanation).split()))
    torch.manual_seed(0)
    for dtype in DTYPES:
        yield from decode(dtype)
    yield from model_step(torch.float32, 1.7)
    yield from model_step(torch.bfloat16, 2.2)
    yield from generation()
    yield from int8()
    yield from float16()
