"""Samples of the convolutions.

The vendor leaves junk in the unused lanes of a last block of channels, and only the guard clears it. So
a sample that the raw op can run fills its blocks, and the one that does not is float32.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

from opreg_catlass.ops.conv_bias import conv_output_numel
from opreg_core import Sample
from opreg_core.authoring.draws import Draws


def basic_conv2d() -> Iterator[Sample]:
    draw = Draws()
    for name, dtype, channels, stride, padding, dilation in (
        ("plain", torch.float16, 32, [1, 1], [0, 0, 0, 0], [1, 1]),
        ("strided, padded and dilated", torch.float16, 16, [2, 1], [1, 2, 0, 1], [1, 2]),
        ("unused lanes", torch.float32, 20, [1, 1], [0, 0, 0, 0], [1, 1]),
    ):
        fmap, weight = (
            draw.normal(2, 2, 7, 6, 16, dtype=dtype),
            draw.normal(2, 3, 2, channels, 16, dtype=dtype),
        )
        yield Sample((fmap, weight, stride, padding, dilation), name=name)


def conv2d() -> Iterator[Sample]:
    yield from basic_conv2d()
    draw = Draws(1)
    operands = [draw.normal(*shape, 16, dtype=torch.bfloat16) for shape in ((1, 1, 5, 6), (1, 3, 3, 8))]
    yield Sample((*operands, [1, 1], [1, 1, 1, 1], [1, 1]), name="bfloat16")


def conv3d() -> Iterator[Sample]:
    draw = Draws()
    fmap_shape = [2, 3, 2, 6, 5, 16]
    for name, dtype, channels, stride, padding, dilation in (
        ("plain", torch.float16, 32, [1, 1, 1], [0, 0, 0], [1, 1, 1]),
        ("strided, padded and dilated", torch.float16, 32, [1, 2, 1], [1, 0, 2], [2, 1, 1]),
        ("unused lanes", torch.float32, 20, [1, 1, 1], [0, 0, 0], [1, 1, 1]),
    ):
        filter_shape = [2, 3, 1, channels]
        shapes = fmap_shape, [2 * 2 * 3 * 1 * 32 * 16], [channels]
        tensors = [draw.normal(*shape, dtype=dtype) for shape in shapes]
        count = conv_output_numel(*fmap_shape, *filter_shape, *stride, *dilation, *padding)
        yield Sample((*tensors, list(fmap_shape), filter_shape, stride, padding, dilation, count), name=name)
