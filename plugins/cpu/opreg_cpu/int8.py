"""Plans for scaled int8 products through `torch._int_mm`, where that is known to be exact.

It is silently wrong when oneDNN is kept from VNNI, because sums of two products then saturate, and on some
strides. Without VNNI or oneDNN it is right, but many times slower than the portable kernel.
"""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, get_num_threads

from opreg_cpu import _torch
from opreg_cpu.matmul import operands
from opreg_cpu.views import Plan, address, native, plain

# No sum of this many products overflows int32.
_DEEPEST = 2**17 - 1


def is_fast_and_exact() -> bool:
    """oneDNN can be switched at any time. The probe waits until it is on, since it would pass without it."""
    return _torch.has_vnni() and _torch.onednn_is_on() and probe_passes()


@cache
def probe_passes() -> bool:
    """Multiply matrices full of 127, in each order that `plain` gives. Only this tells a capped oneDNN."""
    size = 64
    full = torch.full((size, size), 127, dtype=torch.int8, device="cpu")
    pairs = product((full, full.mT, full[:1]), (full, full.mT))
    return all(bool((_torch.int_mm(a, b) == 127 * 127 * size).all()) for a, b in pairs)


def quant_matmul(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    token_scale: Tensor,
    out_dtype: torch.dtype,
    trans_a: bool,
    trans_b: bool,
    nz_a: bool,
    nz_b: bool,
) -> Plan:
    a, b = operands(mat1, mat2, trans_a, trans_b)
    (rows, depth), columns = a.shape, b.shape[1]
    # A single column has strides that say either order.
    if nz_a or nz_b or not (rows and 1 < depth <= _DEEPEST and columns > 1 and is_fast_and_exact()):
        return None
    exact, out = (a.new_empty(rows, columns, dtype=dtype) for dtype in (torch.int32, out_dtype))
    dequantise: Any = native("dequantise", exact, _floats(scale), _floats(token_scale), out)

    def run(mat1: Tensor, mat2: Tensor, scale: Tensor, token_scale: Tensor, *_: Any) -> Any:
        if not _torch.onednn_is_on():
            return NotImplemented
        exact = _torch.int_mm(*map(plain, operands(mat1, mat2, trans_a, trans_b))).contiguous()
        tensors = exact, _floats(scale), _floats(token_scale), mat1.new_empty(rows, columns, dtype=out_dtype)
        return tensors[-1] if dequantise(get_num_threads(), *map(address, tensors)) else NotImplemented

    return dequantise and run


def _floats(scale: Tensor) -> Tensor:
    return scale.reshape(-1).float().contiguous()
