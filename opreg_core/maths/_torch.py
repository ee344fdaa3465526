"""The private torch APIs that the maths modules use."""

from __future__ import annotations

from functools import cache

import torch


@cache
def cpu_multiplies(dtype: torch.dtype) -> bool:
    """Whether this CPU has multiply instructions for a 16-bit float type, and oneDNN may use them."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    # oneDNN also claims bfloat16 on plain AVX-512, where it emulates it more slowly than float32.
    emulated = torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported()
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported()) and not emulated
