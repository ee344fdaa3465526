"""Convolutions over channels that are stored in blocks of 16."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opreg_catlass.mx.operands import expect_flat
from opreg_catlass.ops.conv_bias import output_size
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_device, expect_dtype, expect_shape
from opreg_core.maths.mx import cdiv, split_blocks

_LANES = 16


def _expect_list(name: str, values: Sequence[int], entries: str, least: int) -> None:
    if len(values) != len(entries.split()) or any(value < least for value in values):
        raise ArgumentError(name, f"be [{entries}], each at least {least}", list(values))


def _output_sizes(name: str, *axes: Sequence[int]) -> list[int]:
    """`axes` are the input sizes, kernel sizes, strides, dilations and total paddings."""
    sizes = [output_size(*axis) for axis in zip(*axes, strict=True)]
    if any(size < 1 for size in sizes):
        expected = f"have a kernel that, once dilated, fits in the padded input {list(axes[0])}"
        raise ArgumentError(name, expected, f"kernel {list(axes[1])}")
    return sizes


def _channels_second(blocked: Tensor, block_axis: int) -> Tensor:
    """Join the blocks and their lanes into float32 channels, which come last in memory."""
    channels = blocked.movedim(block_axis, -2).to(torch.float32, memory_format=torch.contiguous_format)
    return channels.flatten(-2).movedim(-1, 1)


def _store(result: Tensor, out: Tensor) -> Tensor:
    """Write (N, C, ..., H, W) into the flat `out` as (N, ..., C / 16, H, W, 16)."""
    blocked = split_blocks(result.movedim(1, -1), _LANES).movedim(-2, -4)
    out.view(blocked.shape).copy_(blocked)
    return out


def _clear_unused_lanes(out: Tensor, channels: int, plane: int) -> Tensor:
    if channels % _LANES:
        out.detach().view(-1, cdiv(channels, _LANES), plane, _LANES)[:, -1, :, channels % _LANES :] = 0
    return out


def _conv2d_plane(
    fmap: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> int:
    """Check the arguments, and give Ho * Wo."""
    expect_shape("fmap", fmap, ("N", "C1", "H", "W", _LANES))
    expect_shape("filter", weight, (fmap.shape[1], "Kh", "Kw", "Cout", _LANES))
    expect_dtype("fmap", fmap, *FLOATS)
    expect_dtype("filter", weight, fmap.dtype)
    expect_device(fmap.device, filter=weight)
    for name, tensor, sizes in (("fmap", fmap, fmap.shape[1:]), ("filter", weight, weight.shape)):
        if any(size == 0 for size in sizes):
            raise ArgumentError(name, "not be empty", f"shape {list(tensor.shape)}")
    _expect_list("stride", stride, "height, width", 1)
    _expect_list("padding", padding, "left, right, top, bottom", 0)
    _expect_list("dilation", dilation, "height, width", 1)
    left, right, top, bottom = padding
    totals = (top + bottom, left + right)
    height, width = _output_sizes("filter", fmap.shape[2:4], weight.shape[1:3], stride, dilation, totals)
    return height * width


def conv2d_meta(fmap: Tensor, weight: Tensor, *geometry: Sequence[int]) -> Tensor:
    plane = _conv2d_plane(fmap, weight, *geometry)
    return fmap.new_empty((fmap.shape[0] * cdiv(weight.shape[3], _LANES) * plane * _LANES,))


def conv2d(
    fmap: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    out = conv2d_meta(fmap, weight, stride, padding, dilation)
    image = _channels_second(fmap, 1)
    left, right, top, bottom = padding
    if (left, top) != (right, bottom):
        image, left, top = functional.pad(image, list(padding)), 0, 0
    kernel = _channels_second(weight.movedim(3, 0), 1)
    return _store(torch.conv2d(image, kernel, None, stride, (top, left), dilation), out)


def basic_conv2d_meta(fmap: Tensor, *rest: Any) -> Tensor:
    expect_dtype("fmap", fmap, torch.float16, torch.float32)
    return conv2d_meta(fmap, *rest)


def basic_conv2d(fmap: Tensor, *rest: Any) -> Tensor:
    expect_dtype("fmap", fmap, torch.float16, torch.float32)
    return conv2d(fmap, *rest)


def conv2d_on_npu(
    op: Callable[..., Tensor], fmap: Tensor, weight: Tensor, *geometry: Sequence[int]
) -> Tensor:
    plane = _conv2d_plane(fmap, weight, *geometry)
    return _clear_unused_lanes(op(fmap, weight, *geometry), weight.shape[3], plane)


def _conv3d_sizes(
    fmap_shape: Sequence[int],
    filter_shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """Check the five lists, and give Do, Ho and Wo."""
    _expect_list("fmap_related", fmap_shape, "N, Di, C1, Hi, Wi, 16", 1)
    _expect_list("filter_related", filter_shape, "Kd, Kh, Kw, Cout", 1)
    _expect_list("stride_list", stride, "depth, height, width", 1)
    _expect_list("pad_list", padding, "depth, height, width", 0)
    _expect_list("dilation_list", dilation, "depth, height, width", 1)
    _, depth, _, height, width, lanes = fmap_shape
    if lanes != _LANES:
        raise ArgumentError("fmap_related", f"end in {_LANES}, the size of a block", list(fmap_shape))
    totals = [2 * pad for pad in padding]
    return _output_sizes("filter_related", (depth, height, width), filter_shape[:3], stride, dilation, totals)


def _conv3d_weight_shape(fmap_shape: Sequence[int], filter_shape: Sequence[int]) -> tuple[int, ...]:
    depth, height, width, channels = filter_shape
    return depth, fmap_shape[2], height, width, cdiv(channels, _LANES) * _LANES, _LANES


def conv3d_meta(fmap: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    *lists, out_numel = rest
    sizes = _conv3d_sizes(*lists)
    fmap_shape, filter_shape = lists[:2]
    weight_shape = _conv3d_weight_shape(fmap_shape, filter_shape)
    expect_dtype("fmap", fmap, *FLOATS)
    expect_flat("fmap", fmap, fmap.dtype, fmap.device, *fmap_shape)
    expect_flat("weight", weight, fmap.dtype, fmap.device, *weight_shape)
    expect_flat("bias", bias, fmap.dtype, fmap.device, filter_shape[3])
    count = fmap_shape[0] * prod(sizes) * weight_shape[4]
    if out_numel != count:
        raise ArgumentError("out_numel", f"be {count}, as conv_output_numel gives", out_numel)
    return fmap.new_empty((count,))


def conv3d(fmap: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    out = conv3d_meta(fmap, weight, bias, *rest)
    fmap_shape, filter_shape, stride, padding, dilation, _ = rest
    volume = _channels_second(fmap.reshape(fmap_shape), 2)
    by_channel = weight.reshape(_conv3d_weight_shape(fmap_shape, filter_shape)).movedim(4, 0)
    kernel = _channels_second(by_channel[: filter_shape[3]], 2)
    return _store(torch.conv3d(volume, kernel, bias.flatten().float(), stride, padding, dilation), out)


def conv3d_on_npu(
    op: Callable[..., Tensor], fmap: Tensor, weight: Tensor, bias: Tensor, *rest: Any
) -> Tensor:
    _, height, width = _conv3d_sizes(*rest[:5])
    return _clear_unused_lanes(op(fmap, weight, bias, *rest), bias.numel(), height * width)
