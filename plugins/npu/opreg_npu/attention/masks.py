"""What `sparse_mode` and `atten_mask` hide. In a mask, non-zero means hidden."""

from __future__ import annotations

from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.maths.attention import Band

TRIANGLE_MODES = (2, 3, 4)
_TRIANGLE = 2048


def band_of(sparse_mode: int, pre_tokens: int, next_tokens: int) -> Band:
    """The band of modes 0 to 4 in a call that has a mask. Modes 0 and 1 also apply the mask itself."""
    if sparse_mode in (0, 4):
        return Band(pre_tokens, next_tokens, from_end=sparse_mode == 4)
    return Band() if sparse_mode == 1 else Band(after=0, from_end=sparse_mode == 3)


def is_triangle(mask: Tensor) -> bool:
    """Whether a mask has the shape of the fixed causal one, whose contents are never read."""
    shape = mask.shape
    return len(shape) >= 2 and shape[-1] == shape[-2] == _TRIANGLE and all(size == 1 for size in shape[:-2])


def expect_triangle(mask: Tensor, sparse_mode: int) -> None:
    if not is_triangle(mask):
        expected = f"have shape [{_TRIANGLE}, {_TRIANGLE}] in sparse_mode {sparse_mode}"
        raise ArgumentError("atten_mask", expected, list(mask.shape))
