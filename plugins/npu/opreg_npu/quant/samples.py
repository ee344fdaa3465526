"""Small calls of the quantising ops."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_ascend.dtypes import DTYPE_CODES, HIFLOAT8
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices


def npu_quantize() -> Iterator[Sample]:
    draw = Draws()
    x, scales = draw.normal(3, 4, 16), draw.scales(16, around=3, dtype=torch.float16)
    yield Sample((x, draw.scales(4), draw.integers(4, low=-5, high=5), torch.qint8), name="divide")
    yield Sample((x, scales, None, torch.quint4x2, -1, False), name="int4")
    yield Sample((x, scales, draw.normal(16), torch.float8_e4m3fn, -1, False), name="fp8")


def npu_anti_quant() -> Iterator[Sample]:
    draw = Draws()
    offset = draw.normal(16, dtype=torch.float32)
    yield Sample((draw.integers(5, 16), draw.scales(16)), {"offset": offset}, name="int8")
    words = draw.integers(5, 8).view(torch.int32)
    yield Sample((words, draw.scales(16)), {"dst_dtype": torch.bfloat16}, name="int4")


def npu_dynamic_quant() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(2, 3, 32),), name="int8")
    groups = {"smooth_scales": draw.normal(3, 32), "group_index": indices([2, 2, 6])}
    yield Sample((draw.normal(6, 32),), {**groups, "dst_type": torch.quint4x2}, name="int4 in groups")
    options = {"dst_type": torch.float8_e4m3fn, "quant_mode": "perchannel"}
    yield Sample((draw.normal(2, 5, 16),), options, name="fp8 by column")


def mx_quant() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(3, 80, dtype=torch.bfloat16),), name="fp4")
    options = {"axis": 0, "dst_type": torch.float8_e4m3fn, "scale_alg": 1}
    yield Sample((draw.normal(96, 6),), options, name="fp8 down the rows")


def block_quant() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(3, 200),), name="int8")
    yield Sample(
        (draw.normal(2, 130, 16),), {"dst_type": torch.float8_e5m2, "row_block_size": 128}, name="fp8"
    )


def npu_quant_max() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.normal(4, 16), draw.scales(1, around=8)), name="e5m2")
    options = {
        "round_mode": "round",
        "dst_dtype": DTYPE_CODES[HIFLOAT8],
        "group_list": indices([2, 6], torch.int64),
    }
    yield Sample((draw.normal(6, 8), draw.scales(2, around=8)), options, name="hifloat8 in groups")


def npu_trans_quant_param() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.scales(16), draw.uniform(16, low=-9, high=9)), name="offset")
    yield Sample((draw.scales(1, 16), None, 1), name="rounded")


def npu_convert_weight_to_int4pack() -> Iterator[Sample]:
    draw = Draws()
    yield Sample((draw.integers(4, 16, low=-8, high=8, dtype=torch.int32),), name="int4")
    yield Sample((draw.integers(2, 4, 16, low=-4, high=5).float(),), name="fp4", rtol=0.0, atol=0.0)


def static() -> Iterator[Sample]:
    draw = Draws()
    inputs = draw.normal(4, 32), draw.normal(4, 32), draw.normal(32)
    zero_points = draw.integers(32, low=-5, high=5, dtype=torch.int32)
    yield Sample((*inputs, draw.scales(32, around=0.05), zero_points), name="one scale")
    both = (draw.scales(32, around=20), None, draw.normal(32), draw.scales(32, around=20), zero_points)
    yield Sample((*inputs, *both), {"div_mode": False}, name="two scales")


def dynamic() -> Iterator[Sample]:
    draw = Draws()
    inputs = draw.normal(2, 3, 32), draw.normal(2, 3, 32), draw.normal(32)
    yield Sample(inputs, {"beta": draw.normal(32)}, name="one pair")
    yield Sample(
        inputs, {"smooth_scale1": draw.normal(32), "smooth_scale2": draw.normal(32)}, name="two pairs"
    )


def dequant_swiglu_quant() -> Iterator[Sample]:
    draw = Draws()
    options = {
        "weight_scale": draw.scales(3, 128),
        "activation_scale": draw.scales(6, 1, around=1),
        "quant_scale": draw.scales(3, 64, around=1),
        "group_index": indices([2, 0, 4], torch.int64),
        "activate_left": True,
        "quant_mode": 1,
    }
    yield Sample((draw.integers(6, 128, dtype=torch.int32),), options, name="int32 in groups")
    options = {"quant_scale": draw.scales(1, 16, around=0.05), "activate_left": True, "swiglu_mode": 1}
    yield Sample((draw.normal(4, 32),), options, name="static, interleaved")
