"""The forward and backward pass over one batch, in float32, a tile at a time.

torch's fused attention cannot serve the forward: it gives the log of a denominator, not its maximum and sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_npu.fusion_attention._torch import fused_cpu_gradients
from opreg_npu.fusion_attention.batches import Batch
from opreg_npu.fusion_attention.tiles import Tiling

_LARGEST = torch.finfo(torch.float32).max
# Up to this, float32 holds the log of a denominator to within 4e-6.
_LARGEST_FUSED_LOG = 128
# The fused kernel needs several float32 copies of a whole group of heads, of this many elements each.
_LARGEST_FUSED_GROUP = 1 << 22


class Gradients(NamedTuple):
    """In the order of `_grad_v2`'s results."""

    query: Tensor
    key: Tensor
    value: Tensor
    pse: Tensor | None
    query_rope: Tensor | None
    key_rope: Tensor | None
    sink: Tensor


def attend(batch: Batch, output: Tensor, softmax_max: Tensor, softmax_sum: Tensor) -> None:
    call, tiling = batch.call, Tiling(batch)
    queries = _views(batch.of_queries, call.query, call.query_rope)
    keys, values = _views(batch.of_keys, call.key, call.key_rope), _views(batch.of_keys, call.value)
    output = batch.of_queries(output)
    softmax_max, softmax_sum = batch.of_statistics(softmax_max), batch.of_statistics(softmax_sum)
    buffer = tiling.buffer()
    for heads in tiling.heads():
        key, value = _joined(keys, heads.of_keys), _joined(values, heads.of_keys)
        sink = None if call.sink is None else call.sink[heads.of_queries[1], None, None]
        for rows, columns in tiling.rows():
            tile = (*heads.of_queries, rows)
            scores = _dots(_joined(queries, tile) * call.scale, key[:, :, columns], buffer)
            tiling.apply_pse_and_mask(scores, heads, rows, columns)
            tiling.hide_outside_band(scores, rows, columns)
            if columns.start < columns.stop:
                peak = scores.amax(3, keepdim=True).clamp_(min=-_LARGEST)
            else:
                peak = scores.new_full((*scores.shape[:3], 1), -_LARGEST)
            if sink is not None:
                peak = torch.maximum(peak, sink)
            weights = _exp_(scores.sub_(peak))
            total = weights.sum(3, keepdim=True)
            if sink is not None:
                total += (sink - peak).exp()
            empty = total == 0
            if (kept := tiling.kept(heads, rows, columns)) is not None:
                weights.mul_(kept)
            result = _mixed(weights, value[:, :, columns]).div_(total * call.keep_prob)
            output[tile] = result.masked_fill_(empty, 0)
            softmax_max[tile], softmax_sum[tile] = peak, total.masked_fill_(empty, _LARGEST)


def differentiate(batch: Batch, into: Gradients) -> None:
    """Write the batch's rows of the gradients, and add its share to the sink's."""
    tiling = Tiling(batch)
    if not _differentiate_fused(batch, tiling, into):
        _differentiate_in_tiles(batch, tiling, into)


def _differentiate_fused(batch: Batch, tiling: Tiling, into: Gradients) -> bool:
    """Use torch's CPU kernel, which also takes the statistics as given, if it computes the same."""
    call, rule = batch.call, tiling.plain_rule()
    plain = rule is not None and call.keep_prob == 1 and call.sink is None and call.query_rope is None
    if not (plain and call.query.is_cpu and call.width == call.value_width and batch.end_score > batch.score):
        return False
    if call.head_num // call.kv_heads * max(batch.queries, batch.keys) * call.width > _LARGEST_FUSED_GROUP:
        return False
    peaks, totals = (batch.of_statistics(one[..., :1]) for one in (call.softmax_max, call.softmax_sum))
    logs = (peaks + totals.log()).squeeze(3)
    if not logs.abs().max() <= _LARGEST_FUSED_LOG:
        return False
    by_query = [batch.of_queries(one) for one in (call.dy, call.query, call.attention_in)]
    by_key = [batch.of_keys(one) for one in (call.key, call.value)]
    for heads in tiling.heads():
        dy, query, output, log = (_joined([one], heads.of_queries) for one in (*by_query, logs))
        key, value = (_joined([one], heads.of_keys) for one in by_key)
        dq, dk, dv = fused_cpu_gradients((dy, query, key, value, output, log), rule == "causal", call.scale)
        batch.of_queries(into.query)[heads.of_queries] = dq
        batch.of_keys(into.key)[heads.of_keys], batch.of_keys(into.value)[heads.of_keys] = dk, dv
    return True


def _differentiate_in_tiles(batch: Batch, tiling: Tiling, into: Gradients) -> None:
    call = batch.call
    queries = _views(batch.of_queries, call.query, call.query_rope)
    keys, values = _views(batch.of_keys, call.key, call.key_rope), _views(batch.of_keys, call.value)
    query_grads = _views(batch.of_queries, into.query, into.query_rope)
    key_grads, value_grads = _views(batch.of_keys, into.key, into.key_rope), batch.of_keys(into.value)
    arriving, output = batch.of_queries(call.dy), batch.of_queries(call.attention_in)
    peaks = batch.of_statistics(call.softmax_max[..., :1]).clamp(min=-_LARGEST)
    totals = batch.of_statistics(call.softmax_sum[..., :1])
    shares = totals.reciprocal().masked_fill_((totals == 0) | (totals == _LARGEST), 0)
    buffers = tiling.buffer(), tiling.buffer()
    for heads in tiling.heads():
        key, value = _joined(keys, heads.of_keys), _joined(values, heads.of_keys)
        dk, dv = key.new_zeros(key.shape), value.new_zeros(value.shape)
        for rows, columns in tiling.rows():
            tile = (*heads.of_queries, rows)
            query = _joined(queries, tile) * call.scale
            scores = _dots(query, key[:, :, columns], buffers[0])
            tiling.apply_pse_and_mask(scores, heads, rows, columns)
            weights = _exp_(scores.sub_(peaks[tile]))
            tiling.zero_outside_band(weights, rows, columns)
            # Dividing dy by the sum and by keep_prob spares two passes over the scores.
            dy = _joined([arriving], tile) * shares[tile]
            delta = (dy * output[tile]).sum(3, keepdim=True)
            if (kept := tiling.kept(heads, rows, columns)) is not None:
                dy /= call.keep_prob
            ds = _dots(dy, value[:, :, columns], buffers[1])
            if kept is not None:
                ds.mul_(kept)
            ds.sub_(delta).mul_(weights)
            _add_by_key(dv[:, :, columns], weights if kept is None else weights.mul_(kept), dy)
            _add_by_key(dk[:, :, columns], ds, query)
            _split(_mixed(ds, key[:, :, columns]).mul_(call.scale), query_grads, tile)
            if call.sink is not None:
                weight = (call.sink[heads.of_queries[1], None, None] - peaks[tile]).exp_()
                into.sink[heads.of_queries[1]] -= (weight.masked_fill_(delta == 0, 0) * delta).sum((0, 2, 3))
        _split(dk, key_grads, heads.of_keys)
        value_grads[heads.of_keys] = dv


def _views(view: Callable[[Tensor], Tensor], *parts: Tensor | None) -> list[Tensor]:
    return [view(part) for part in parts if part is not None]


def _joined(parts: Sequence[Tensor], index: tuple[slice, ...]) -> Tensor:
    """A slice of a tensor with that of its rope part, contiguous and in float32. It may be a view."""
    joined = parts[0][index] if len(parts) == 1 else torch.cat([part[index] for part in parts], 3)
    return joined.to(torch.float32, memory_format=torch.contiguous_format).contiguous()


def _split(joined: Tensor, parts: Sequence[Tensor], index: tuple[slice, ...]) -> None:
    for part, piece in zip(parts, joined.split([part.shape[3] for part in parts], 3), strict=True):
        part[index] = piece


def _exp_(scores: Tensor) -> Tensor:
    # On the CPU, exp is 20 to 100 times slower than exp2 where its result underflows, as for hidden keys.
    return scores.mul_(math.log2(math.e)).exp2_()


def _grouped(by_query: Tensor, by_key: Tensor) -> Tensor:
    """`[b, n, rows, x]` as a matrix for each kv head, whose query heads become more rows."""
    size, heads, rows, width = by_query.shape
    kv_heads = by_key.shape[1]
    return by_query.view(size * kv_heads, heads // kv_heads * rows, width)


def _dots(by_query: Tensor, by_key: Tensor, buffer: Tensor) -> Tensor:
    shape = (*by_query.shape[:3], by_key.shape[2])
    dots = buffer[: math.prod(shape)].view(shape)
    torch.bmm(_grouped(by_query, by_key), by_key.flatten(0, 1).mT, out=_grouped(dots, by_key))
    return dots


def _mixed(weights: Tensor, by_key: Tensor) -> Tensor:
    return torch.bmm(_grouped(weights, by_key), by_key.flatten(0, 1)).view(
        *weights.shape[:3], by_key.shape[3]
    )


def _add_by_key(sums: Tensor, weights: Tensor, by_query: Tensor) -> None:
    sums.flatten(0, 1).baddbmm_(_grouped(weights, sums).mT, _grouped(by_query, sums))
