"""Attention within one sequence, a bounded number of query rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from opreg_core.maths._torch import cpu_multiplies
from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.job import Job, additive, apply_bias, sees_nothing

# Bounds on one tile: its scores or its bias where we build them, and its scores where torch may.
_TILE_ELEMENTS = 1 << 22
_DEVICE_TILE_ELEMENTS = 1 << 26
# The fused CPU kernel is at its best on tiles of _LONG_TILE rows, and still good on _SHORT_TILE.
_LONG_TILE = 1024
_SHORT_TILE = 256
_FEWEST_ROWS = 32
# The exponential of anything lower is 0, in float64 too.
_UNDERFLOW = -750.0
_LEAST_SCALE = torch.finfo(torch.float32).tiny


class _Tile(NamedTuple):
    """Some query rows, how many keys they can reach, and their bias."""

    rows: slice
    keys: int
    bias: Tensor | None = None
    is_causal: bool = False


def attend_sequence(job: Job, span: Span) -> None:
    key = job.keys(span)
    value = key[..., : job.values] if isinstance(job.values, int) else job.values(span)
    fused = job.softmax is None and job.lse is None and key.shape[2] == value.shape[2]
    dtype = key.dtype if fused and _stays_narrow(job, span, key, value) else job.dtype
    key = _heads_first(key, dtype, span)
    value = key[..., : job.values] if isinstance(job.values, int) else _heads_first(value, dtype, span)

    run = _run_fused if fused else _run_stepwise
    for tile in _fused_tiles(job, span, key) if fused else _tiles(job, span, _step(job.query.shape[1], span)):
        rows = span.packed(tile.rows)
        run(job, tile, rows, key[:, : tile.keys], value[:, : tile.keys])


def _stays_narrow(job: Job, span: Span, key: Tensor, value: Tensor) -> bool:
    """Whether to feed 16-bit operands to the CPU's own instructions, which also accumulate in float32."""
    return (
        span.queries >= 2 * _SHORT_TILE
        and key.is_cpu
        and key.dtype in (torch.float16, torch.bfloat16)
        and key.dtype is value.dtype is job.query.dtype is job.out.dtype
        and cpu_multiplies(key.dtype)
    )


def _heads_first(tokens: Tensor, dtype: torch.dtype, span: Span) -> Tensor:
    """`[Hk, L, D]` in `dtype`, copied only if it must be or if many queries will read it."""
    tokens = tokens.transpose(0, 1)
    if tokens.dtype is dtype and tokens.stride(2) == 1 and span.queries < 2 * _FEWEST_ROWS:
        return tokens
    return tokens.to(dtype, memory_format=torch.contiguous_format).contiguous()


def _step(planes: int, span: Span, elements: int = _TILE_ELEMENTS) -> int:
    return max(_FEWEST_ROWS, elements // (planes * span.keys))


def _diagonal(job: Job, span: Span) -> int:
    return span.keys - span.queries if job.causal == "end" else 0


def _tiles(job: Job, span: Span, step: int) -> Iterator[_Tile]:
    """Tiles of `step` rows, whose bias includes the causal rule."""
    diagonal = _diagonal(job, span)
    for start in range(0, span.queries, step):
        rows = slice(start, min(start + step, span.queries))
        keys = max(1, min(span.keys, rows.stop + diagonal)) if job.causal else span.keys
        bias = None
        if job.bias is not None:
            bias = job.bias(span, rows, keys)
            keys = bias.shape[-1]
        if job.causal and start + diagonal + 1 < keys:
            future = job.query.new_ones(rows.stop - start, keys, dtype=torch.bool).triu_(start + diagonal + 1)
            if bias is None:
                bias = future
            else:
                bias = bias | future if bias.dtype is torch.bool else bias.masked_fill(future, -torch.inf)
        yield _Tile(rows, keys, bias)


def _fused_tiles(job: Job, span: Span, key: Tensor) -> Iterator[_Tile]:
    heads = job.query.shape[1]
    if not key.is_cpu:
        # Where a device has no fused kernel for a call, torch builds all the scores.
        yield from _tiles(job, span, _step(heads, span, _DEVICE_TILE_ELEMENTS))
    elif _suits_causal_kernel(job, span):
        yield _Tile(slice(0, span.queries), min(span.keys, span.queries), is_causal=True)
    elif job.bias is None:
        yield from _tiles(job, span, _SHORT_TILE if job.causal else _LONG_TILE)
    elif span.queries <= _FEWEST_ROWS:
        yield from _tiles(job, span, _FEWEST_ROWS)
    elif job.bias(span, slice(0, 1), 1).dim() == 3:
        yield from _tiles(job, span, min(_step(heads, span), _SHORT_TILE))
    else:
        for tile in _tiles(job, span, min(_step(1, span, 2 * _TILE_ELEMENTS), _LONG_TILE)):
            yield from _without_hidden_keys(job, span, tile, key)


def _suits_causal_kernel(job: Job, span: Span) -> bool:
    return (
        job.bias is None
        and job.causal is not None
        and _diagonal(job, span) == 0
        # It scales the scores after setting future ones to -inf, which only a positive scale preserves.
        and job.scale >= _LEAST_SCALE
        # It skips future keys only 512 at a time, so our own tiles skip more at these sizes.
        and not _SHORT_TILE < span.queries < _LONG_TILE
    )


def _without_hidden_keys(job: Job, span: Span, tile: _Tile, key: Tensor) -> Iterator[_Tile]:
    """Split a tile where its bias leaves trailing keys a weight of exactly 0, as causal masks do."""
    bias, (start, stop) = tile.bias, (tile.rows.start, tile.rows.stop)
    step = _SHORT_TILE if stop - start > 2 * _SHORT_TILE else _SHORT_TILE // 2
    if bias is None or stop - start <= step:
        yield tile
        return
    if bias.dtype is torch.bool:
        unseen = [part.view(torch.uint8).amin(0).bool() for part in bias.split(step)]
    else:
        # A finite mask value such as -10000 hides a key as surely as -inf, unless scores can be as large.
        query = job.query[span.packed(tile.rows)]
        widest = 2 * abs(job.scale) * query.shape[2] * _largest(query) * _largest(key)
        floor = _UNDERFLOW - widest
        unseen = [part.amax(0).double() < part.amax(1).min().item() + floor for part in bias.split(step)]
    reaches = (
        (torch.arange(1, tile.keys + 1, device="cpu") * ~torch.stack(unseen)).amax(1).clamp_(min=1).tolist()
    )
    if sum(reaches) > 0.85 * max(reaches) * len(reaches):
        step, reaches = stop - start, [max(reaches)]
    for first, part, keys in zip(range(start, stop, step), bias.split(step), reaches, strict=True):
        yield _Tile(slice(first, first + len(part)), keys, part[:, :keys])


def _largest(tensor: Tensor) -> float:
    return torch.maximum(tensor.amax(), -tensor.amin()).item() if tensor.dtype.itemsize > 1 else torch.inf


def _run_fused(job: Job, tile: _Tile, rows: slice, key: Tensor, value: Tensor) -> None:
    query, bias = job.query[rows].to(key.dtype), tile.bias
    count, heads, width = query.shape
    kv_heads = key.shape[0]
    if query.stride(2) != 1:
        query = query.contiguous()
    if bias is not None:
        bias = additive(bias, job.dtype)
        bias = bias.unflatten(0, (kv_heads, -1)) if bias.dim() == 3 else bias[None, None]

    # With kv heads as the batch, each is shared by its group of query heads without a copy.
    shape = (kv_heads, heads // kv_heads, count, width)
    query, key, value = query.transpose(0, 1).view(shape), key.unsqueeze(1), value.unsqueeze(1)
    if count < _FEWEST_ROWS and not tile.is_causal:
        # A few rows alone would make thin products, so the group's heads become more rows.
        query = query.reshape(kv_heads, 1, -1, width)
        if bias is not None:
            bias = bias.expand(-1, shape[1], -1, -1).reshape(len(bias), 1, -1, tile.keys)
    else:
        key, value = key.expand(-1, shape[1], -1, -1), value.expand(-1, shape[1], -1, -1)
    result = scaled_dot_product_attention(query, key, value, bias, is_causal=tile.is_causal, scale=job.scale)
    job.out[rows].transpose(0, 1).view(shape).copy_(result.view(shape))


def _run_stepwise(job: Job, tile: _Tile, rows: slice, key: Tensor, value: Tensor) -> None:
    query = job.query[rows].transpose(0, 1).to(key.dtype) * job.scale
    heads, count, width = query.shape
    kv_heads = key.shape[0]
    scores = torch.bmm(query.reshape(kv_heads, -1, width), key.mT).view(heads, count, tile.keys)
    empty = None
    if tile.bias is not None:
        apply_bias(scores, tile.bias)
        empty = sees_nothing(scores)
    if job.lse is not None:
        job.lse[rows] = scores.logsumexp(-1).T
    weights = scores.softmax(-1) if job.softmax is None else job.softmax(scores)
    result = torch.bmm(weights.reshape(kv_heads, -1, tile.keys), value).view(heads, count, -1)
    job.out[rows] = (result if empty is None else result.masked_fill_(empty, 0)).transpose(0, 1)
