"""The layouts of the latent and rope caches, which `cache_mode` selects."""

from __future__ import annotations

from torch import Tensor

from opreg_atb.arguments import option
from opreg_core import ArgumentError
from opreg_core.authoring.checks import expect_rank, expect_shape
from opreg_core.maths import nz
from opreg_core.maths.nz import is_strip

ND, NZ, INT8_NZ = CACHE_MODES = ("krope_ctkv", "nzcache", "int8_nzcache")


def cache_layout(cache_mode: str | None) -> str:
    return option("cache_mode", cache_mode, CACHE_MODES)


def check_caches(layout: str, *caches: tuple[str, Tensor, int], oversized: bool = False) -> None:
    """Check caches, each given with its name and a token's width, and that they share a block size.

    With `oversized`, dimension 1 of an NZ cache may be any multiple of what a token needs.
    """
    block_size: int | str = "block_size"
    for name, cache, width in caches:
        expect_rank(name, cache, 4)
        if width == 0:
            raise ArgumentError(name, "hold tokens of a positive width", "a width of 0")
        if layout == ND:
            expect_shape(name, cache, ("blocks", block_size, 1, width))
        else:
            strip = cache.shape[3] if is_strip(cache) else nz.strip_width(cache.dtype)
            if width % strip != 0:
                raise ArgumentError(name, f"hold tokens of whole NZ strips of {strip}", f"a width of {width}")
            strips = width // strip
            spare = oversized and cache.shape[1] % strips == 0
            expect_shape(name, cache, ("blocks", cache.shape[1] if spare else strips, block_size, strip))
        block_size = pages(layout, cache).shape[1]


def pages(layout: str, cache: Tensor) -> Tensor:
    """A view `[blocks, block_size, X, Y]`, with a token's numbers in order along the last two dimensions."""
    return cache if layout == ND else nz.by_rows(cache)
