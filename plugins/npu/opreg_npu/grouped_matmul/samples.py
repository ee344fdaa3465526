"""Small calls of the grouped matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from opreg_ascend.dtypes import DTYPE_CODES, E8M0
from opreg_ascend.scales import pack_scale
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices
from opreg_core.maths import nz
from opreg_npu.matmul.samples import fp8, int4_words, mx_scales


def _ends() -> Tensor:
    return indices([2, 2, 7], torch.int64)


def npu_grouped_matmul() -> Iterator[Sample]:
    draw = Draws()
    rows = {"group_list": _ends(), "group_type": 0, "split_item": 2}
    bias = {"bias": [draw.normal(3, 16)]}
    yield Sample(([draw.normal(7, 32)], [draw.normal(3, 32, 16)]), {**rows, **bias}, name="float16")
    scales = {
        "scale": [draw.scales(3, 16)],
        "per_token_scale": [draw.scales(7)],
        "output_dtype": torch.float16,
    }
    yield Sample(([draw.integers(7, 32)], [draw.integers(3, 32, 16)]), {**rows, **scales}, name="W8A8")
    depth = {"group_list": _ends(), "group_type": 2, "split_item": 3}
    yield Sample(([draw.normal(7, 32).t()], [draw.normal(7, 16)]), depth, name="weight gradient")
    pairs = [draw.normal(2, 3, 16), draw.normal(4, 32)], [draw.normal(16, 32), draw.normal(32, 16)]
    yield Sample(pairs, {"group_type": -1}, name="pairs")


def listed() -> Iterator[Sample]:
    draw = Draws()
    x, weights = [draw.normal(7, 32)], [draw.normal(32, 16) for _ in range(3)]
    yield Sample((x, weights), {"group_list": [2, 3, 7]}, name="a result per group")
    yield Sample((x, weights), {"group_list": [2, 2, 7], "split_item": 3}, name="one result")


def _tiled_weight(draw: Draws) -> Tensor:
    return torch.unflatten(nz.tile(draw.integers(3, 32, 64), 32), 2, (2, 16))


def first() -> Iterator[Sample]:
    draw = Draws()
    x, x_scale = draw.integers(7, 32), draw.scales(7)
    yield Sample((x, _tiled_weight(draw), _ends(), draw.scales(3, 64), x_scale), name="W8A8")
    arguments = x, int4_words(draw, 3, 32, 64), _ends(), pack_scale(draw.scales(3, 64)), x_scale
    yield Sample(arguments, {"bias": draw.scales(3, 64)}, name="W4A8")


def second() -> Iterator[Sample]:
    draw = Draws()
    arguments = draw.integers(7, 32), [_tiled_weight(draw)], [draw.scales(3, 64)], draw.scales(7), _ends()
    yield Sample(arguments, name="W8A8")
    codes = dict.fromkeys(["weight_scale_dtype", "x_scale_dtype"], DTYPE_CODES[E8M0])
    options = {"dequant_mode": 2, "quant_mode": 2, "quant_dtype": torch.float8_e4m3fn, **codes}
    arguments = (
        fp8(draw, 7, 64),
        [fp8(draw, 3, 64, 128)],
        [mx_scales(draw, 3, 1, 128)],
        mx_scales(draw, 7, 1),
        _ends(),
    )
    yield Sample(arguments, options, name="MX")


def add() -> Iterator[Sample]:
    draw = Draws()
    for name, shape in (("stacked", (3, 8, 16)), ("flat", (24, 16))):
        total = draw.normal(*shape, dtype=torch.float32)
        yield Sample((total, draw.normal(7, 8), draw.normal(7, 16), _ends()), name=name)


add_in_place = add
