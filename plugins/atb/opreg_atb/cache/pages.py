"""Addressing tokens in a paged cache.

Here `pages` is `[blocks, block_size, X, Y]`, with a token's numbers in order along the last two
dimensions: an ND cache as it is, or `nz.by_rows` of an NZ cache.
"""

from __future__ import annotations

import math
import sys

import torch
from torch import Tensor

from opreg_atb.arguments import extremes
from opreg_core import ArgumentError
from opreg_core.maths import nz

_FRACTAL_NZ = 29
# With fewer elements than this, making wider views costs more than they save.
_WORTH_WIDENING = 1 << 12


def is_strip(tensor: Tensor) -> bool:
    """Whether the last size is that of an NZ strip. Floats that are wider than half may keep half's 16."""
    width = tensor.shape[-1]
    return width == nz.strip_width(tensor.dtype) or (tensor.dtype.itemsize > 2 and width == 16)


def fits_nz(tensor: Tensor, columns: int) -> bool:
    """Whether `tensor` can be NZ matrices `[..., columns / C0, rows, C0]`."""
    return is_strip(tensor) and tensor.shape[-3] * tensor.shape[-1] == columns


def tagged_nz(cache: Tensor) -> bool:
    """Whether the cache was cast to FRACTAL_NZ. A simulated NPU keeps that tag on the host storage."""
    if not cache.is_cpu and cache.device.type == "npu" and "torch_npu" in sys.modules:
        return bool(sys.modules["torch_npu"].get_npu_format(cache) == _FRACTAL_NZ)
    return getattr(cache.untyped_storage(), "npu_format", None) == _FRACTAL_NZ


def as_words(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the same bits as int64, if all allow it: a CPU indexes and transposes element by element."""
    for tensor in tensors:
        *outer, inner = tensor.stride()
        per_word = max(1, 8 // tensor.element_size())
        misaligned = inner != 1 or math.gcd(*outer, tensor.shape[-1], int(tensor.storage_offset())) % per_word
        if misaligned or not tensor.is_cpu:
            return tensors
    return tuple(tensor.view(torch.int64) for tensor in tensors)


class Slots:
    """Where a batch of tokens goes in caches shaped like `pages`, checked. Negative slots are padding."""

    __slots__ = ("_kept", "_slots")

    def __init__(self, name: str, slots: Tensor, pages: Tensor) -> None:
        self._kept: Tensor | None = None
        if slots.numel():
            blocks, block_size, _, _ = pages.shape
            least, greatest = extremes(slots)
            if greatest >= blocks * block_size:
                expected = f"be below {blocks * block_size} ({blocks} blocks of {block_size} slots)"
                raise ArgumentError(name, expected, greatest)
            if least < 0:
                self._kept = (slots >= 0).nonzero().squeeze(1)
                slots = slots.index_select(0, self._kept)
        self._slots = slots.long()

    def store(self, tokens: Tensor, pages: Tensor) -> None:
        """Copy each token into its slot. The cost does not depend on the size of the cache."""
        if self._kept is not None:
            tokens = tokens.index_select(0, self._kept)
        blocks, block_size, outer, inner = pages.shape
        if tokens.shape[-1] != inner or tokens.dim() != 3:
            tokens = tokens.reshape(tokens.shape[0], outer, inner)
        if tokens.numel() >= _WORTH_WIDENING:
            tokens, pages = as_words(tokens, pages)
        if pages.dtype.itemsize == 1 and pages.is_floating_point():
            # torch has no indexed copy for 8-bit floats.
            tokens, pages = tokens.view(torch.uint8), pages.view(torch.uint8)
        if pages.is_contiguous():
            pages.view(blocks * block_size, outer, pages.shape[3]).index_copy_(0, self._slots, tokens)
        else:
            pages.index_put_((self._slots // block_size, self._slots % block_size), tokens)
