"""What the simulated npu costs over the CPU that does its work."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, time_ratio
from torch import Tensor, nn
from torch.nn import functional as F

import opreg_sim

Call = Callable[[], object]

WIDTH, HEADS = 512, 8


def small_calls(device: str) -> dict[str, Call]:
    x, y, out = (torch.randn(8, 8, device=device) for _ in range(3))
    index = torch.arange(4, device=device)
    return {
        "add": lambda: x + y,
        "add_": lambda: out.add_(y),
        "mm": lambda: x @ y,
        "cat": lambda: torch.cat([x, y]),
        "softmax": lambda: x.softmax(-1),
        "index": lambda: x[index],
        "to float16": x.half,
        "empty": lambda: torch.empty(8, 8, device=device),
        "randn": lambda: torch.randn(8, 8, device=device),
        "view": lambda: x.view(64),
    }


def declared_calls(device: str) -> dict[str, Call]:
    x = torch.randn(16, 16, device=device).half()
    keys, values = torch.randn(2, 4, 2, 64, device=device).half()
    key_cache, value_cache = torch.zeros(2, 2, 16, 2, 64, device=device).half()
    slots = torch.arange(4, dtype=torch.int32, device=device)
    return {
        "catlass::basic_matmul": partial(
            torch.ops.catlass.basic_matmul.default, x, x, torch.float16, False, False, False, False
        ),
        "atb::_npu_reshape_and_cache": partial(
            torch.ops.atb._npu_reshape_and_cache.default, keys, values, key_cache, value_cache, slots
        ),
    }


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


def overheads(calls: Callable[[str], dict[str, Call]]) -> Iterator[Figure]:
    peers = calls("cpu")
    for name, call in calls("npu").items():
        yield time_ratio(f"simulator: {name}", call, peers[name])


def measure() -> Iterator[Figure]:
    opreg_sim.enable()
    torch.manual_seed(0)
    yield from overheads(small_calls)
    yield from overheads(declared_calls)

    model, tokens = nn.Sequential(nn.Embedding(1000, WIDTH), Block(), Block()), torch.randint(1000, (2, 128))
    ours = partial(copy.deepcopy(model).to("npu"), tokens.to("npu"))
    with torch.no_grad():
        name = f"simulator: forward pass of width {WIDTH}, 2 × 128 tokens"
        yield time_ratio(name, ours, partial(model, tokens), at_most=1.5)
