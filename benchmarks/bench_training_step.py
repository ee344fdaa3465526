"""A training step of SmolLM2-135M on the simulated npu, against the same step on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from harness import Figure, time_ratio
from torch import Tensor
from transformers import AutoModelForCausalLM, logging

import opreg_sim

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def training_step(tokens: Tensor) -> Callable[[], Tensor]:
    """Forward, backward and AdamW on the tokens' device, with every default left alone."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(tokens.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> Tensor:
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().cpu()

    return step


def measure() -> Iterator[Figure]:
    opreg_sim.enable()
    torch.manual_seed(0)
    tokens = torch.randint(49152, (2, 128))
    logging.disable_progress_bar()
    ours, peer = training_step(tokens.to("npu")), training_step(tokens)
    name = "Training step of SmolLM2-135M / the CPU"
    yield time_ratio(name, ours, peer, at_most=1.25, rounds=11, agree_within=1e-4)
