"""examples/generate.py on the portable kernels, against transformers' `generate` on the same model."""

from __future__ import annotations

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from harness import Figure, seconds_per_call

import opreg

NEW_TOKENS, CHECKED_TOKENS = 32, 4
QUESTION = "Why is the sky blue?"


def load(dtype: torch.dtype) -> tuple[Any, Any, list[int]]:
    """The example's names, transformers' model, and a prompt."""
    transformers.logging.disable_progress_bar()
    example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(example.MODEL)
    source = transformers.AutoModelForCausalLM.from_pretrained(example.MODEL, dtype=dtype)
    return example, source, example.encode(tokenizer, QUESTION)


def against_transformers(name: str, at_least: float = 1.1) -> Figure:
    example, source, prompt = load(torch.float32)
    ours = partial(example.generate, example.PagedLlama(source), [prompt])
    ids = torch.tensor([prompt])
    greedy = partial(source.generate, ids, attention_mask=torch.ones_like(ids), do_sample=False)

    def peer(tokens: int) -> list[list[int]]:
        return greedy(max_new_tokens=tokens, min_new_tokens=tokens)[:, -tokens:].tolist()

    # Only the first few: transformers is kept from ending an answer, and the example runs on past the end.
    if ours(CHECKED_TOKENS) != peer(CHECKED_TOKENS):
        raise AssertionError(f"{name}: ours and the peer chose different tokens")
    times = seconds_per_call(partial(ours, NEW_TOKENS), partial(peer, NEW_TOKENS), rounds=3)
    return Figure(name, *(NEW_TOKENS / seconds for seconds in times), at_least=at_least, unit="tokens/s")


def measure() -> Iterator[Figure]:
    with opreg.prefer("portable"):
        yield against_transformers("Tokens per second, one prompt, float32 / transformers")
