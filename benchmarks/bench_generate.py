"""examples/generate.py against transformers' generate on the same model, and its compiled step against eager."""

from __future__ import annotations

import multiprocessing
import os
import runpy
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from harness import Figure, seconds_per_call, time_ratio

NEW_TOKENS = 32
QUESTIONS = [
    "Why is the sky blue?",
    "Write a short story about a lighthouse keeper who finds a letter.",
    "Name three rivers.",
    "How does a hash table work, and when is it slower than a sorted array?",
    "What is an operator?",
    "Describe the seasons to someone who has lived on the equator all their life, in plain words.",
    "Count to twenty.",
    "Give me a recipe for pancakes.",
]
# Both libraries read these at start-up, and then use no bfloat16 or float16 instruction.
WITHOUT_16_BIT = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def load(dtype: str, count: int) -> tuple[Any, Any, Any, list[list[int]]]:
    import transformers

    transformers.logging.disable_progress_bar()
    example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(example.MODEL, padding_side="left")
    source = transformers.AutoModelForCausalLM.from_pretrained(example.MODEL, dtype=dtype)
    return example, tokenizer, source, [example.encode(tokenizer, text) for text in QUESTIONS[:count]]


def against_transformers(name: str, dtype: str, count: int, at_least: float, rounds: int) -> Figure:
    example, tokenizer, source, prompts = load(dtype, count)
    model = example.PagedLlama(source)
    batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    exactly = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    ours, peer = seconds_per_call(
        lambda: example.generate(model, prompts, NEW_TOKENS),
        lambda: source.generate(**batch, **exactly),
        rounds=rounds,
    )
    return Figure(
        name, count * NEW_TOKENS / ours, count * NEW_TOKENS / peer, at_least=at_least, unit="tokens/s"
    )


def compiled_step() -> Figure:
    import torch

    example, _, source, _ = load("float32", 1)
    model = example.PagedLlama(source, compiled=True)
    with torch.inference_mode():
        inputs = torch.tensor([1]), torch.tensor([64], dtype=torch.int32), example.State(model, [64])
        name = 'Decode step, backend="opreg" / eager'
        return time_ratio(
            name, lambda: model.step(*inputs), lambda: model.decode(*inputs), at_most=1, rounds=61
        )


def measure() -> Iterator[Figure]:
    yield against_transformers("Tokens/s, 1 prompt, float32 / transformers", "float32", 1, 1.1, 7)
    yield compiled_step()
    os.environ.update(WITHOUT_16_BIT)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        name = "Tokens/s, 8 prompts, bfloat16 on AVX2 / transformers"
        yield pool.submit(against_transformers, name, "bfloat16", 8, 2, 1).result()
