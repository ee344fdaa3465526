"""Small calls of the quantised and transposed matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from opreg_ascend.dtypes import DTYPE_CODES, E8M0
from opreg_ascend.scales import pack_scale
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def int4_words(draw: Draws, *shape: int) -> Tensor:
    """Random int4 of that shape, packed along the last axis."""
    return draw.integers(*shape[:-1], shape[-1] // 2).view(torch.int32)


def fp8(draw: Draws, *shape: int) -> Tensor:
    return draw.normal(*shape, dtype=torch.float8_e4m3fn)


def mx_scales(draw: Draws, *shape: int) -> Tensor:
    return draw.integers(*shape, 2, low=125, high=129, dtype=torch.uint8)


def npu_quant_matmul() -> Iterator[Sample]:
    draw = Draws()
    x, weight, half = draw.integers(5, 32), draw.integers(32, 16), {"output_dtype": torch.float16}
    yield Sample((x, weight, draw.scales(16)), {"pertoken_scale": draw.scales(5), **half}, name="per token")
    terms = {"offset": draw.uniform(16, low=-9, high=9), "bias": draw.integers(16, dtype=torch.int32)}
    yield Sample((draw.integers(2, 3, 32), weight, draw.scales(16, around=0.001)), terms, name="int8 result")
    terms = {"offset": draw.scales(16), "pertoken_scale": draw.scales(3, 1)}
    operands = draw.integers(3, 512), int4_words(draw, 512, 16), pack_scale(draw.scales(2, 16))
    yield Sample(operands, {**terms, **half}, name="W4A8", rtol=4e-3, atol=4e-3)
    codes = dict.fromkeys(["scale_dtype", "pertoken_scale_dtype"], DTYPE_CODES[E8M0])
    options = {"pertoken_scale": mx_scales(draw, 4, 2), "group_sizes": [1, 1, 32], **codes, **half}
    yield Sample((fp8(draw, 4, 128), fp8(draw, 128, 16), mx_scales(draw, 2, 16)), options, name="MX")


def npu_weight_quant_batchmatmul() -> Iterator[Sample]:
    draw = Draws()
    x, scale = draw.normal(3, 64), draw.scales(2, 16, dtype=torch.float16)
    yield Sample(
        (x, draw.integers(64, 16), scale[0], draw.normal(16), None, None, draw.normal(16)), name="int8"
    )
    yield Sample((x, int4_words(draw, 64, 16), scale), {"antiquant_group_size": 32}, name="int4 in groups")
    requantise = pack_scale(draw.scales(16, around=4))
    yield Sample(
        (x, draw.integers(64, 16), scale[1], None, requantise), name="int8 result", rtol=0.0, atol=1.0
    )


def npu_transpose_batchmatmul() -> Iterator[Sample]:
    draw = Draws()
    weight = draw.normal(4, 32, 16)
    yield Sample((draw.normal(5, 4, 32), weight), {"perm_x1": [1, 0, 2]}, name="tokens first")
    yield Sample((draw.normal(4, 5, 32), weight), {"batch_split_factor": 2}, name="split")
    scale = {"scale": pack_scale(draw.scales(64, around=4))}
    yield Sample((draw.normal(4, 5, 32), weight), scale, name="int8 result", rtol=0.0, atol=1.0)
