import random
from itertools import product

import pytest
import torch
from catlass_mx_reference import assert_matches, cdiv, strided

import opreg_catlass as catlass


def correlate(fmap, weight, stride, before, after, dilation):
    """(N, D, C1, H, W, 16) with (Kd, C1, Kh, Kw, Cout, 16), one position and tap at a time."""
    fmap, weight = fmap.double().movedim(2, 4), weight.double().movedim(1, 4)
    sizes, kernel = fmap.shape[1:4], weight.shape[:3]
    starts = [
        range(-low, size + high - gap * (taps - 1), step)
        for size, taps, step, low, high, gap in zip(
            sizes, kernel, stride, before, after, dilation, strict=True
        )
    ]
    out = torch.zeros(len(fmap), *map(len, starts), weight.shape[3], dtype=torch.float64)
    for place, tap in product(product(*map(range, out.shape[1:4])), product(*map(range, kernel))):
        at = [starts[axis][place[axis]] + tap[axis] * dilation[axis] for axis in range(3)]
        if all(0 <= index < size for index, size in zip(at, sizes, strict=True)):
            out[(slice(None), *place)] += fmap[(slice(None), *at)].flatten(1) @ weight[tap].flatten(1).T
    return out


def blocked(result):
    *lead, height, width, channels = result.shape
    out = result.new_zeros(*lead, cdiv(channels, 16), height, width, 16)
    for channel in range(channels):
        out[..., channel // 16, :, :, channel % 16] = result[..., channel]
    return out.flatten()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("basic_conv2d", torch.float16),
        ("basic_conv2d", torch.float32),
        ("ascend950_basic_conv2d_tla", torch.bfloat16),
    ],
)
def test_conv2d(name, dtype, seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choices
    stride, dilation, kernel = pick((1, 2, 3), k=2), pick((1, 2), k=2), pick((1, 2, 3), k=2)
    left, right, top, bottom = padding = pick((0, 1, 2), k=4) if seed else [2, 2, 1, 1]
    fmap = torch.randn(2, 2, 6, 5, 16).to(dtype)
    weight = torch.randn(2, *kernel, (16, 20, 1, 33)[seed], 16).to(dtype)
    want = correlate(
        fmap[:, None], weight[None], [1, *stride], (0, top, left), (0, bottom, right), [1, *dilation]
    )
    got = getattr(catlass, name)(strided(fmap), strided(weight), tuple(stride), padding, dilation)
    assert_matches(got, blocked(want), dtype)


def test_conv2d_defaults_neither_stride_nor_pad():
    got = catlass.basic_conv2d(torch.ones(1, 1, 3, 4, 16).half(), torch.ones(1, 2, 2, 1, 16).half())
    assert got.view(6, 16).tolist() == [[64] + [0] * 15] * 6


@pytest.mark.parametrize("seed", range(4))
def test_conv_bias(seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choices
    stride, dilation, kernel = (pick((1, 2), k=3) for _ in range(3))
    padding, channels = pick((0, 1), k=3), (16, 20, 1, 33)[seed]
    fmap, bias = torch.randn(2, 3, 2, 4, 5, 16).half(), torch.randn(channels).half()
    weight = torch.randn(kernel[0], 2, *kernel[1:], 16 * cdiv(channels, 16), 16).half()
    want = blocked(correlate(fmap, weight[..., :channels, :], stride, padding, padding, dilation) + bias)
    count = catlass.ops.conv_bias.conv_output_numel(
        *fmap.shape, *kernel, channels, *stride, *dilation, *padding
    )
    lists = (list(fmap.shape), [*kernel, channels], stride, padding, dilation)
    assert_matches(
        catlass.conv_bias(strided(fmap), weight.flatten(), bias, *lists, count), want, torch.float16
    )
    with pytest.raises(RuntimeError, match=f"out_numel must be {count}"):
        catlass.conv_bias(fmap, weight, bias, *lists, count + 16)
    with pytest.raises(RuntimeError, match="weight must have"):
        catlass.conv_bias(fmap, weight[..., :8], bias, *lists, count)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fmap": torch.ones(1, 16, 4, 4).half()}, "fmap must have shape"),
        ({"fmap": torch.ones(1, 1, 4, 4, 16).bfloat16()}, "fmap must have dtype float16 or float32"),
        ({"filter": torch.ones(2, 3, 3, 8, 16).half()}, "filter must have shape"),
        ({"filter": torch.ones(1, 3, 3, 8, 16)}, "filter must have dtype float16"),
        ({"filter": torch.ones(1, 0, 3, 8, 16).half()}, "filter must not be empty"),
        ({"stride": (1, 0)}, "stride must be"),
        ({"padding": (1, 1)}, r"padding must be \[left, right, top, bottom\]"),
        ({"dilation": (2, 1)}, "filter must have a kernel that, once dilated, fits"),
    ],
)
def test_bad_conv2d_calls_name_the_argument(changes, message):
    call = {"fmap": torch.ones(1, 1, 4, 4, 16).half(), "filter": torch.ones(1, 3, 3, 8, 16).half()}
    with pytest.raises(RuntimeError, match=f"basic_conv2d: {message}"):
        catlass.basic_conv2d(**call | changes)
