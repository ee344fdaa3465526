"""The private torch APIs that this package uses."""

from __future__ import annotations

import torch
from torch import Tensor


def int_mm(a: Tensor, b: Tensor) -> Tensor:
    return torch._int_mm(a, b)


def has_vnni() -> bool:
    return bool(torch.cpu._is_vnni_supported())


def multiplies_natively(dtype: torch.dtype) -> bool:
    """Whether an x86 CPU has instructions with which torch's own 16-bit product beats float32."""
    if dtype is torch.bfloat16:
        return bool(torch.cpu._is_avx512_bf16_supported())
    return dtype is torch.float16 and bool(torch.cpu._is_amx_fp16_supported())


def onednn_linear(a: Tensor, weight: Tensor) -> Tensor:
    """`torch.mm` gives float32 to the BLAS, so this is the way to oneDNN's."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(a, weight, None, "none", [], "")
    return product


def onednn_is_on() -> bool:
    return bool(torch._C._has_mkldnn and torch._C._get_mkldnn_enabled())
