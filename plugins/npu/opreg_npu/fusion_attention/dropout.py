"""Dropout's stream of bits. Each is a hash of its place, so a tile makes its own and nothing is stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor

from opreg_core import ArgumentError

# SplitMix64's increment and multipliers, as signed numbers.
_STEP, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_PRECISION = 24
_OFFSETS = 2**60
_ALIGNMENT = 128
_BYTES_AT_ONCE = 1 << 17


def draw_seed_and_offset(device: torch.device) -> tuple[int, int]:
    """Advance the device's default generator, whose state checkpointing saves and restores."""
    drawn = int(torch.randint(_OFFSETS, (), device=device))
    if device.type != "cpu":
        return drawn, 0
    # The CPU's generator has no offset. Its distance from a fresh one's first number serves, and starts at 0.
    seed = torch.initial_seed()
    first = int(torch.randint(_OFFSETS, (), generator=torch.Generator().manual_seed(seed), device=device))
    return (seed + 2**63) % 2**64 - 2**63, 4 * ((drawn - first) % _OFFSETS)


def generated_bits(places: Tensor, p: float, seed: int, offset: int) -> Tensor:
    """Whether the stream keeps each of `places` (int64), which it drops with probability `p`."""
    digest = blake2b(f"{seed} {offset}".encode(), digest_size=8).digest()
    mixed = (places * _STEP).add_(int.from_bytes(digest, "little", signed=True))
    mixed.bitwise_xor_(mixed >> 30).mul_(_FIRST)
    mixed.bitwise_xor_(mixed >> 27).mul_(_SECOND)
    return torch.ge(mixed.bitwise_right_shift_(64 - _PRECISION), round((p - 0.5) * 2**_PRECISION))


def stored_bits(places: Tensor, stream: Tensor) -> Tensor:
    return ((stream.reshape(-1)[places >> 3] >> (places & 7)) & 1).bool()


def gen_mask_meta(
    input: Tensor, size: Sequence[int], p: float, seed: int, offset: int, *, parallel: bool, sync: bool
) -> Tensor:
    if not 0 <= p <= 1:
        raise ArgumentError("p", "be a probability between 0 and 1", p)
    if any(one < 0 for one in size):
        raise ArgumentError("size", "hold no negative size", list(size))
    return input.new_empty(-(-math.prod(size) // _ALIGNMENT) * _ALIGNMENT // 8, dtype=torch.uint8)


def gen_mask(input: Tensor, size: Sequence[int], p: float, seed: int, offset: int, **hints: bool) -> Tensor:
    stream = gen_mask_meta(input, size, p, seed, offset, **hints)
    shifts = torch.arange(8, dtype=torch.uint8, device=input.device)
    for start in range(0, len(stream), _BYTES_AT_ONCE):
        part = stream[start : start + _BYTES_AT_ONCE]
        places = torch.arange(8 * start, 8 * (start + len(part)), device=input.device).view(-1, 8)
        part.copy_((generated_bits(places, p, seed, offset).to(torch.uint8) << shifts).sum(1))
    return stream
