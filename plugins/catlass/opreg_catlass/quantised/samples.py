"""Samples of the dense matmuls of int8, int4, float8 and sparse operands."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.declaring import NO_FLAGS
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def packed_scales(draw: Draws, count: int) -> torch.Tensor:
    """float32 bits in int64, with the 10 bits of mantissa that Ascend keeps."""
    return draw.scales(count, dtype=torch.float16).float().view(torch.int32).long()


def dequant() -> Iterator[Sample]:
    draw = Draws()
    operands = draw.integers(5, 24), draw.integers(7, 24), draw.scales(7), draw.scales(5)
    yield Sample((*operands, torch.bfloat16, False, True, False, False), name="float32 scales")
    scales = draw.scales(1, 64, dtype=torch.float16), draw.scales(1, 5, dtype=torch.float16)
    yield Sample(
        (draw.integers(16, 5), draw.integers(16, 64), *scales, torch.float16, True, False, False, True),
        name="NZ, float16 scales",
    )


def w8a16() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(5, 24), draw.integers(24, 7), torch.float16, *NO_FLAGS), name="plain")
    yield Sample(
        (draw.normal(24, 5), draw.integers(24, 7), torch.float16, True, *NO_FLAGS[1:]), name="transA"
    )


def w4a8() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.integers(5, 24), draw.integers(24, 4), torch.float16, *NO_FLAGS), name="plain")
    yield Sample(
        (draw.integers(24, 5), draw.integers(24, 4), torch.float16, True, *NO_FLAGS[1:]), name="transA"
    )


def fp8() -> Iterator[Sample]:
    draw = Draws()
    a, b = (draw.normal(*shape, dtype=torch.float8_e4m3fn).view(torch.int8) for shape in ((5, 24), (24, 7)))
    yield Sample((a, b, torch.float16, *NO_FLAGS), name="int8 views")


def sparse() -> Iterator[Sample]:
    draw = Draws()
    # Every order of two positions among four, as the two codes of a nibble.
    nibbles = torch.tensor([0b0000, 0b0100, 0b1000, 0b0101, 0b1001, 0b1010], dtype=torch.uint8, device="cpu")
    low, high = nibbles[draw.integers(2, 256, low=0, high=6, dtype=torch.int64)]
    operands = draw.integers(5, 72), draw.integers(36, 7), low | high << 4
    yield Sample((*operands, torch.int32, False, True, False, False), name="padded index")


def w4a4() -> Iterator[Sample]:
    draw = Draws()
    for name, depth, columns in (("plain", 32, 64), ("transB", 64, 16)):
        operands = draw.integers(5, depth // 2), draw.integers(depth, columns // 2)
        scales = packed_scales(draw, columns), draw.scales(5)
        yield Sample((*operands, *scales, torch.bfloat16, False, name == "transB"), name=name)
