"""examples/generate.py on the portable kernels, against transformers' `generate` on the same model."""

from __future__ import annotations

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import transformers
from harness import Figure, seconds_per_call

import opreg

NEW_TOKENS, CHECKED_TOKENS = 16, 4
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


def load(dtype: str, count: int) -> tuple[Any, Any, Any, list[list[int]]]:
    transformers.logging.disable_progress_bar()
    example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(example.MODEL, padding_side="left")
    source = transformers.AutoModelForCausalLM.from_pretrained(example.MODEL, dtype=dtype)
    return example, tokenizer, source, [example.encode(tokenizer, text) for text in QUESTIONS[:count]]


def against_transformers(name: str, count: int, rounds: int) -> Figure:
    example, tokenizer, source, prompts = load("float32", count)
    batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    ours = partial(example.generate, example.PagedLlama(source), prompts)

    def peer(tokens: int) -> list[list[int]]:
        whole = source.generate(**batch, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)
        return whole[:, -tokens:].tolist()

    # Only the first few: transformers is kept from ending an answer, and the example runs on past the end.
    if ours(CHECKED_TOKENS) != peer(CHECKED_TOKENS):
        raise AssertionError(f"{name}: ours and the peer chose different tokens")
    times = seconds_per_call(partial(ours, NEW_TOKENS), partial(peer, NEW_TOKENS), rounds=rounds)
    return Figure(name, *(count * NEW_TOKENS / seconds for seconds in times), at_least=1.1, unit="tokens/s")


def measure() -> Iterator[Figure]:
    with opreg.prefer("portable"):
        yield against_transformers("Tokens per second, one prompt, float32 / transformers", 1, 3)
        yield against_transformers("Tokens per second, eight ragged prompts, float32 / transformers", 8, 1)
