"""What the simulated npu costs over the CPU that does its work."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial

import torch
from harness import Call, Figure, time_ratio
from torch import Tensor, nn
from torch.nn import functional as F

import opreg_sim

WIDTH, HEADS = 512, 8


def small_calls(device: str) -> dict[str, Call]:
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(16, 16, generator=generator).half().to(device) for _ in range(2))
    matmul = partial(torch.ops.catlass.basic_matmul.default, x, y, torch.float16, False, False, False, False)
    return {"An addition": partial(torch.add, x, y), "catlass::basic_matmul": matmul}


class Block(nn.Module):
    """A decoder layer in the style of Llama."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.mix = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 6 * WIDTH, bias=False)
        self.down = nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def measure() -> Iterator[Figure]:
    opreg_sim.enable()
    torch.manual_seed(0)
    on_cpu = small_calls("cpu")
    for name, call in small_calls("npu").items():
        yield time_ratio(f"{name} of 16 × 16 numbers / the CPU", call, on_cpu[name], agree_within=1e-3)

    model, tokens = nn.Sequential(nn.Embedding(1000, WIDTH), Block(), Block()), torch.randint(1000, (2, 128))
    ours = partial(copy.deepcopy(model).to("npu"), tokens.to("npu"))
    with torch.no_grad():
        name = f"Forward pass of two layers of width {WIDTH} / the CPU"
        yield time_ratio(name, ours, partial(model, tokens), at_most=1.5, agree_within=1e-4)
