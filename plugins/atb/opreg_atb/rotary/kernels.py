"""The rotation. A decode step calls it once a layer on a few tokens, so it uses few tensor ops."""

from __future__ import annotations

from torch import Tensor

from opreg_atb.arguments import write_back
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_writable,
)
from opreg_core.maths.indices import extremes
from opreg_core.maths.rotary import rotate_halves_, rotate_neighbours_

# A CPU rotates this many elements at a time, so that the float32 copies stay in its cache.
_BLOCK = 1 << 17


def rotary_embedding_meta(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool
) -> None:
    expect_dtype("positions", positions, *INDICES)
    expect_dtype("query", query, *FLOATS)
    expect_dtype("key", key, query.dtype)
    expect_dtype("cos_sin_cache", cos_sin_cache, *FLOATS)
    expect_rank("cos_sin_cache", cos_sin_cache, 2)
    expect_device(query.device, positions=positions, key=key, cos_sin_cache=cos_sin_cache)
    width = cos_sin_cache.shape[1]
    if width == 0 or width % 2 != 0:
        raise ArgumentError("cos_sin_cache", "have a positive, even number of columns", width)
    if not is_neox_style and head_size != width:
        raise ArgumentError(
            "head_size", f"be cos_sin_cache's width, {width}, unless is_neox_style", head_size
        )
    tokens = positions.numel()
    _check_heads("query", query, tokens, width)
    _check_heads("key", key, tokens, width)


def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool
) -> None:
    rotary_embedding_meta(positions, query, key, head_size, cos_sin_cache, is_neox_style)
    expect_writable(query=query, key=key)
    tokens = positions.numel()
    if not tokens:
        return
    if positions.dim() != 1:
        positions = positions.reshape(tokens)
    length = cos_sin_cache.shape[0]
    least, greatest = extremes(positions)
    if least < 0 or greatest >= length:
        expected = f"lie in [0, {length}), the rows of cos_sin_cache"
        raise ArgumentError("positions", expected, least if least < 0 else greatest)

    if key.data_ptr() == query.data_ptr() and key.is_set_to(query):
        # One tensor under both names turns once.
        key = key[..., :0]
    angles = cos_sin_cache.index_select(0, positions).float()
    rotate = rotate_halves_ if is_neox_style else rotate_neighbours_
    if query.dim() == 2 == key.dim() and query.numel() <= _BLOCK:
        rotate(angles, query, key)
        return
    query_rows, key_rows = (heads.reshape(tokens, heads.numel() // tokens) for heads in (query, key))
    step = max(1, _BLOCK // max(1, query_rows.shape[1])) if query.is_cpu else tokens
    for block in zip(angles.split(step), query_rows.split(step), key_rows.split(step), strict=True):
        rotate(*block)
    write_back(query, query_rows)
    write_back(key, key_rows)


def _check_heads(name: str, heads: Tensor, tokens: int, width: int) -> None:
    shape = heads.shape
    if len(shape) == 2:
        rows, columns = shape
    else:
        expect_rank(name, heads, 2, 3, 4)
        rows, columns = shape[0] * shape[1] if len(shape) == 4 else shape[0], shape[-2] * shape[-1]
    if rows != tokens:
        raise ArgumentError(
            name, f"hold one token for each of the {tokens} positions", f"shape {list(shape)}"
        )
    if columns % width != 0:
        raise ArgumentError(
            name, f"hold whole heads of cos_sin_cache's width, {width}", f"shape {list(shape)}"
        )
