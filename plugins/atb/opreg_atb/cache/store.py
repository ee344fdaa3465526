"""Storing new tokens in their slots."""

from __future__ import annotations

from torch import Tensor

from opreg_ascend import formats
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    INDICES,
    expect,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
    expect_writable,
)
from opreg_core.maths import nz
from opreg_core.maths.nz import fits_nz
from opreg_core.maths.paged import Slots, apart


def reshape_and_cache_meta(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    _check(key, value, key_cache, value_cache, slot_indices)


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    fits_nd = _check(key, value, key_cache, value_cache, slot_indices)
    expect_writable(key_cache=key_cache, value_cache=value_cache)
    if not fits_nd or (formats.is_nz(key_cache) and _nz_misfit(key, value, key_cache, value_cache) is None):
        key_cache, value_cache = nz.by_rows(key_cache), nz.by_rows(value_cache)
    slots = Slots("slot_indices", slot_indices, key_cache)
    key, value = apart(key, key_cache), apart(value, key_cache, value_cache)
    slots.store(key, key_cache)
    slots.store(value, value_cache)


def reshape_and_cache_siso_meta(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    expect_rank("key", key, 3)
    tokens, heads, size = key.shape
    expect("key_cache", key_cache, ("blocks", "block_size", heads, size), key.dtype)
    expect("slot_indices", slot_indices, (tokens,), *INDICES)
    expect_device(key.device, key_cache=key_cache, slot_indices=slot_indices)


def reshape_and_cache_siso(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    reshape_and_cache_siso_meta(key, key_cache, slot_indices)
    expect_writable(key_cache=key_cache)
    Slots("slot_indices", slot_indices, key_cache).store(apart(key, key_cache), key_cache)


def _check(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor) -> bool:
    """Tell whether the caches have the ND shapes. If not, they have the NZ ones."""
    expect_rank("key", key, 3)
    tokens, heads, key_size = key.shape
    expect_shape("value", value, (tokens, heads, "Dv"))
    expect_rank("key_cache", key_cache, 4)
    expect_dtype("key_cache", key_cache, key.dtype)
    expect_rank("value_cache", value_cache, 4)
    expect_dtype("value_cache", value_cache, value.dtype)
    expect("slot_indices", slot_indices, (tokens,), *INDICES)
    expect_device(
        key.device, value=value, key_cache=key_cache, value_cache=value_cache, slot_indices=slot_indices
    )
    blocks, block_size, cache_heads, cache_size = key_cache.shape
    key_is_nd = cache_heads == heads and cache_size == key_size
    value_shape = (blocks, block_size, heads, value.shape[2])
    if key_is_nd and value_cache.shape == value_shape:
        return True
    misfit = _nz_misfit(key, value, key_cache, value_cache)
    if misfit is None:
        return False
    if key_is_nd:
        expect_shape("value_cache", value_cache, value_shape)
    raise misfit


def _nz_misfit(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor) -> ArgumentError | None:
    _, heads, key_size = key.shape
    blocks, _, block_size, _ = key_cache.shape
    if not fits_nz(key_cache, heads * key_size):
        strip = nz.strip_width(key.dtype)
        nd_shape = f"[blocks, block_size, {heads}, {key_size}]"
        nz_shape = f"[blocks, {heads * key_size}/{strip}, block_size, {strip}]"
        return ArgumentError(
            "key_cache", f"have shape {nd_shape} or, as NZ, {nz_shape}", list(key_cache.shape)
        )
    columns = heads * value.shape[2]
    if (
        value_cache.shape[0] != blocks
        or value_cache.shape[2] != block_size
        or not fits_nz(value_cache, columns)
    ):
        strip = nz.strip_width(value.dtype)
        expected = f"be NZ like key_cache, with shape [{blocks}, {columns}/{strip}, {block_size}, {strip}]"
        return ArgumentError("value_cache", expected, list(value_cache.shape))
    return None
