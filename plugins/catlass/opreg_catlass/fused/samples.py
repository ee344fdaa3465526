"""Samples of the matmuls that quantise, dequantise or apply an epilogue."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.declaring import NO_FLAGS
from opreg_catlass.mx.samples import MxDraws
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def svd_quant() -> Iterator[Sample]:
    draw = MxDraws()
    for qmax in (8.0, 6.0):
        low_rank = (draw.normal(16, 96).T, draw.normal(12, 16).T)
        weight = (draw.integers(12 * 48), draw.e8m0(12, 2, 2))
        smooth = draw.uniform(96, low=0.5, high=1.5, dtype=torch.float16)
        yield Sample((draw.normal(5, 96), *low_rank, *weight, smooth, qmax), name=f"qmax {qmax:g}")


def dual_level() -> Iterator[Sample]:
    draw = Draws()
    for name, dtype, depth in (("float16, two blocks", torch.float16, 582), ("bfloat16", torch.bfloat16, 96)):
        yield Sample([draw.normal(2, rows, depth, dtype=dtype) for rows in (3, 5)], name=name)


def quantising_per_block() -> Iterator[Sample]:
    draw = Draws()
    for name, rows, depth, columns in (("Ascend's shape", 128, 128, 128), ("small", 6, 48, 20)):
        # Whole numbers sum exactly in any order, so that no provider lands on the other side of a tie.
        a, b = draw.integers(2, rows, depth, low=-4, high=5), draw.integers(depth, columns, low=-4, high=5)
        yield Sample((a.bfloat16(), b.bfloat16()), name=name)


def dequantising_per_block() -> Iterator[Sample]:
    draw = Draws()
    for name, left, right, dtype, flags in (
        ("short blocks", (16, 270), (270, 140), torch.float16, NO_FLAGS),
        ("transposed", (270, 16), (140, 270), torch.bfloat16, (True, True, False, False)),
        ("NZ", (16, 288), (288, 160), torch.float16, (False, False, True, True)),
    ):
        scales = (draw.uniform(*shape, low=0.002, high=0.01) for shape in ((16, 3), (3, 2)))
        yield Sample((draw.integers(*left), draw.integers(*right), *scales, dtype, *flags), name=name)


def full_dequant() -> Iterator[Sample]:
    draw = Draws()
    sizes = {"per_token": 5, "per_channel": 12, "per_tensor": 1, "default": 0}
    for modes, biased in (
        (("per_token", "per_channel"), True),
        (("per_token", "per_tensor"), False),
        (("per_tensor", "per_channel"), False),
        (("default", "per_tensor"), True),
    ):
        scales = (draw.uniform(sizes[mode], low=0.002, high=0.01) if sizes[mode] else None for mode in modes)
        bias = draw.normal(12, dtype=torch.float32) if biased else None
        tensors = (draw.integers(5, 40), draw.integers(40, 12), *scales, bias)
        yield Sample((*tensors, torch.float16, *NO_FLAGS, *modes), name=" and ".join(modes))


def evg() -> Iterator[Sample]:
    draw = Draws()
    extras = {"add": (5, 12), "add_ub": (5, 12), "bias": (12,)}
    for mode in (member.value for member in EvgPostprocessMode):
        shapes = ((5, 24), (24, 12), extras.get(mode, (0,)))
        tensors = (draw.normal(*shape, dtype=torch.float32) for shape in shapes)
        yield Sample((*tensors, torch.float32, mode, 0.1, *NO_FLAGS), name=mode)
    halves = (draw.normal(24, 5), draw.normal(12, 24), draw.normal(12))
    yield Sample((*halves, torch.float16, "bias", 0.1, True, True, False, False), name="float16, transposed")
