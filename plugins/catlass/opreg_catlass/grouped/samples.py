"""Samples of the grouped matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.declaring import NO_FLAGS
from opreg_catlass.quantised.samples import packed_scales
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices

_TRANS_A = (True, False, False, False)
_TRANS_B = (False, True, False, False)


def _ends(*ends: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return indices(ends, dtype)


def slice_m() -> Iterator[Sample]:
    draw = Draws()
    a = draw.normal(9, 24)
    yield Sample((a, draw.normal(3, 24, 7), _ends(2, 2, 9), torch.float16, *NO_FLAGS), name="an empty group")
    a, b = draw.normal(9, 24, dtype=torch.float32), draw.normal(2, 7, 24, dtype=torch.float32)
    yield Sample((a, b, _ends(4, 9), torch.float32, *_TRANS_B), name="transposed float32")


def slice_k() -> Iterator[Sample]:
    draw = Draws()
    yield Sample(
        (draw.normal(24, 5), draw.normal(24, 7), _ends(8, 11, 24), torch.float16, *_TRANS_A), name="transA"
    )
    yield Sample(
        (draw.normal(5, 24), draw.normal(24, 7), _ends(8, 8, 24), torch.float16, *NO_FLAGS),
        name="an empty group",
    )


def packed_k() -> Iterator[Sample]:
    yield from slice_k()
    draw = Draws(1)
    yield Sample(
        (draw.normal(5, 24), draw.normal(24, 7), _ends(8, 24), torch.float16, *_TRANS_B), name="transB"
    )


def group_gemm() -> Iterator[Sample]:
    for sample in packed_k():
        yield Sample((*sample.args[:4], 0.5, 0.0, *sample.args[4:]), name=sample.name)


def slice_m_dequant(list_dtype: torch.dtype = torch.int64) -> Iterator[Sample]:
    draw = Draws()
    operands = draw.integers(9, 24), draw.integers(3, 24, 7), _ends(2, 2, 9, dtype=list_dtype)
    yield Sample(
        (*operands, draw.scales(3, 7), draw.scales(9), torch.float16, *NO_FLAGS), name="float32 scales"
    )
    operands = draw.integers(9, 24), draw.integers(2, 7, 24), _ends(4, 9, dtype=list_dtype)
    scales = draw.scales(14, dtype=torch.bfloat16), draw.scales(9, dtype=torch.bfloat16)
    yield Sample((*operands, *scales, torch.bfloat16, *_TRANS_B), name="flat bfloat16 scales")


def slice_m_dequant_int32() -> Iterator[Sample]:
    return slice_m_dequant(torch.int32)


def slice_k_dequant() -> Iterator[Sample]:
    draw = Draws()
    operands = draw.integers(24, 5), draw.integers(24, 7), _ends(8, 11, 24)
    scales = draw.scales(3, 7, dtype=torch.bfloat16), draw.scales(3, 5, dtype=torch.bfloat16)
    yield Sample((*operands, *scales, torch.bfloat16, *_TRANS_A), name="transA")
    operands = draw.integers(5, 24), draw.integers(24, 7), _ends(8, 24)
    yield Sample((*operands, draw.scales(14), draw.scales(10), torch.float16, *NO_FLAGS), name="flat scales")


def per_channel() -> Iterator[Sample]:
    draw = Draws()
    for mode, name in enumerate(("per tensor", "per channel")):
        operands = draw.integers(9, 24), draw.integers(3, 24, 7), _ends(2, 2, 9)
        yield Sample((*operands, packed_scales(draw, 7), 2**-6, mode, torch.float16, *NO_FLAGS), name=name)
