"""The strongest peers that torch alone gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def as_given_and_widened(*operands: Tensor) -> list[tuple[Tensor, ...]]:
    """The operands, and float32 copies of 16-bit ones: on many CPUs torch is far faster on those."""
    if operands[0].dtype is torch.float32:
        return [operands]
    return [operands, tuple(operand.float() for operand in operands)]


def folded_decode(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """One token's attention, for a query [B, H, D] on contiguous keys and values [B, Hk, S, D].

    The query heads of a kv head stand in for query positions, which is far faster than `enable_gqa`.
    """
    return scaled_dot_product_attention(query.unflatten(1, (keys.shape[1], -1)), keys, values).flatten(1, 2)


def float32_products(a: Tensor, b: Tensor) -> list[Callable[[], Tensor]]:
    """`a @ b` by the BLAS and by oneDNN, on operands that were widened beforehand."""
    a, b = a.float(), b.float()
    products: list[Callable[[], Tensor]] = [partial(torch.mm, a, b)]
    if torch.backends.mkldnn.is_available():
        linear = torch.ops.mkldnn._linear_pointwise.default
        products.append(partial(linear, a.contiguous(), b.t().contiguous(), None, "none", [], ""))
    return products


def int_mm_is_a_peer() -> bool:
    """Whether `torch._int_mm` is fast and exact here.

    Without VNNI it is a plain loop. With oneDNN capped to AVX2 its sums saturate, and nothing says so.
    """
    if not (torch.cpu._is_vnni_supported() and torch.backends.mkldnn.enabled):
        return False
    full = torch.full((64, 64), 127, dtype=torch.int8)
    return bool((torch._int_mm(full, full) == 64 * 127**2).all())
