"""Convolutions over channels that are stored in blocks of 16."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import CatlassFamily
from opreg_catlass.ops.conv_bias import output_size
from opreg_core import Limit
from opreg_core.authoring.limits import typed
from opreg_core.dtypes import dtype_name

family = CatlassFamily("conv")
# In the vendor's words, which its callers may match on.
_OR_ELSE = '(or else "Conv2d op cannot be implemented")'


def _window_2d(call: Any) -> Any:
    height, width = call.filter.shape[1:3]
    rows = 7 * call.stride[0] + (height - 1) * call.dilation[0] + 1
    columns = 11 * call.stride[1] + (width - 1) * call.dilation[1] + 1
    return rows * columns + 96 * height * width


def _buffer_3d(call: Any) -> Any:
    (height, width), (kernel_height, kernel_width) = call.fmap_related[3:5], call.filter_related[1:3]
    stride, dilation = call.stride_list, call.dilation_list
    out_width = output_size(width, kernel_width, stride[2], dilation[2], 2 * call.pad_list[2])
    rows = min(height, (16 // max(out_width, 1) + 1) * stride[1] + (kernel_height - 1) * dilation[1] + 1)
    return 512 * kernel_height * kernel_width + 32 * width * rows + 64


def _conv2d(name: str, kernel: str, dtypes: str, *limits: Limit) -> None:
    family.add(
        name,
        "Tensor fmap, Tensor filter, int[] stride=[1, 1], int[] padding=[0, 0, 0, 0], int[] dilation=[1, 1]",
        doc=f"""Cross-correlate images whose channels are in blocks of 16.

fmap is (N, C1, H, W, 16) and filter is (C1, Kh, Kw, Cout, 16), both {dtypes}.
Channel c is lane c % 16 of block c // 16, and unused lanes must hold zeros. stride and dilation are
[height, width], but padding is [left, right, top, bottom]. The result is 1-D, in the order
(N, ceil(Cout / 16), Ho, Wo, 16).""",
        kernel=kernel,
        limits=(
            *limits,
            Limit(
                "kernel sizes, strides, pads and dilations are below 256",
                lambda call: max(*call.filter.shape[1:3], *call.stride, *call.padding, *call.dilation) < 256,
            ),
            Limit(
                f"(7 sh + (Kh - 1) dh + 1) (11 sw + (Kw - 1) dw + 1) + 96 Kh Kw is at most 1024 {_OR_ELSE}",
                lambda call: _window_2d(call) <= 1024,
            ),
        ),
        on_npu="conv2d_on_npu",
    )


family.add(
    "conv_bias",
    "Tensor fmap, Tensor weight, Tensor bias, int[] fmap_related, int[] filter_related, "
    "int[] stride_list, int[] pad_list, int[] dilation_list, int out_numel",
    doc="""Cross-correlate volumes whose channels are in blocks of 16, and add a bias per channel.

fmap is read flat as fmap_related = [N, Di, C1, Hi, Wi, 16]. With filter_related = [Kd, Kh, Kw, Cout] and
Co1 = ceil(Cout / 16), weight is read flat as (Kd, C1, Kh, Kw, 16 Co1, 16), and bias is (Cout,). The other
lists are [depth, height, width], and each pad applies to both sides. The result is 1-D, in the order
(N, Do, Co1, Ho, Wo, 16); ops.conv_bias.conv_output_numel gives its size, out_numel.""",
    kernel="conv3d",
    limits=(
        typed("fmap", "float16"),
        Limit(
            "512 Kh Kw + 32 Wi min(Hi, (16 // Wo + 1) sh + (Kh - 1) dh + 1) + 64 is below 524288",
            lambda call: _buffer_3d(call) < 524288,
        ),
    ),
    on_npu="conv3d_on_npu",
)
_conv2d(
    "basic_conv2d",
    "basic_conv2d",
    "float16 or float32",
    typed("fmap", "float16"),
    Limit(f"Kh Kw is at most 10 {_OR_ELSE}", lambda call: call.filter.shape[1:3].numel() <= 10),
)
_conv2d(
    "ascend950_basic_conv2d_tla",
    "conv2d",
    "float16, bfloat16 or float32",
    typed("fmap", "float16", "bfloat16"),
    Limit(
        "fmap is not bfloat16, whose bits the kernel reads as float16",
        lambda call: dtype_name(call.fmap) != "bfloat16",
        inferred=True,
    ),
)
