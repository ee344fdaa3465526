"""Attention for many sequences of one query each, straight from paged caches."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

import torch
from torch import Tensor

from opreg_core.maths.attention._torch import row_dots
from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.decode_plan import Geometry, Group, groups
from opreg_core.maths.attention.job import Job, apply_bias, sees_nothing
from opreg_core.maths.attention.sources import Joined, Paged, Source

# Working in place reads a token once per query head, so more heads to a kv head do better with a product.
_MOST_HEADS_TO_SCORE_IN_PLACE = 2
_MOST_HEADS_TO_WEIGH_IN_PLACE = 4


class _Rows:
    """A paged cache as a matrix with a row for each head of each token.

    Where the cache's strides are no multiples of its head size, rows start more often than that, and overlap.
    """

    __slots__ = ("geometry", "heads", "matrix", "step", "table", "width")

    def __init__(self, source: Paged) -> None:
        count, slots, self.heads, self.width = source.pages.shape
        page, slot, head, _ = source.pages.stride()
        self.step = step = gcd(self.width, page, slot, head)
        self.table, self.geometry = source.table, Geometry(page // step, slot // step, head // step)
        last = (count - 1) * page + (slots - 1) * slot + (self.heads - 1) * head
        self.matrix = source.pages.as_strided((last // step + 1, self.width), (step, 1))

    def serves_in_place(self, job: Job, most_heads: int) -> bool:
        return (
            self.matrix.dtype is torch.float32 is job.dtype
            and self.matrix.is_cpu
            # torch would copy overlapping rows, all of them.
            and self.step == self.width
            and job.query.shape[1] <= most_heads * self.heads
            and not isinstance(job.values, int)
        )

    def read(self, group: Group, chunk: int, dtype: torch.dtype) -> Tensor:
        """One chunk of a group's tokens, as `[sequences * Hk, tokens, D]`."""
        tokens = self.matrix.index_select(0, group.chunks(self.geometry)[chunk])
        if tokens.dtype is not dtype:
            tokens = tokens.to(dtype)
        if group.is_large:
            return tokens.view(-1, group.batch, self.width).transpose(0, 1)
        return tokens.view(group.batch, -1, self.width)


def _as_rows(source: Source) -> _Rows | None:
    if not isinstance(source, Paged) or source.pages.dim() != 4:
        return None
    _, _, heads, width = source.pages.shape
    return _Rows(source) if heads == source.heads and width and source.pages.stride(3) == 1 else None


def decode(job: Job, spans: Sequence[Span]) -> bool:
    """Attend, unless the sources are of a kind that must be read sequence by sequence."""
    sources = list(job.keys.parts) if isinstance(job.keys, Joined) else [job.keys]
    key_parts = len(sources)
    if not isinstance(job.values, int):
        sources.append(job.values)
    caches: list[_Rows] = []
    for source in sources:
        rows = _as_rows(source)
        if rows is None or (caches and rows.table is not caches[0].table):
            return False
        caches.append(rows)
    first = caches[0]
    if isinstance(job.values, int) and job.values > first.width:
        return False
    values = first if isinstance(job.values, int) else caches[-1]
    for group in groups(job, spans, first.table, first.heads):
        _decode_group(job, group, caches[:key_parts], values)
    return True


def _decode_group(job: Job, group: Group, keys: Sequence[_Rows], values: _Rows) -> None:
    count = len(group.spans)
    rows, heads, width = job.query.shape
    whole = count == rows == job.out.shape[0]
    query = job.query if whole else job.query[group.rows]
    if query.dtype is not job.dtype:
        query = query.to(job.dtype)

    scores, at_hand = _scores(job, group, query.reshape(group.batch, -1, width), keys)
    if job.bias is not None:
        for span, own in zip(group.spans, scores.view(count, heads, 1, -1), strict=True):
            bias = job.bias(span, slice(0, 1), span.keys)
            apply_bias(own[..., : bias.shape[-1]], bias)
            if bias.shape[-1] < span.keys:
                own[..., bias.shape[-1] :] = -torch.inf
    if job.lse is not None:
        job.lse[group.rows] = scores.logsumexp(-1).view(count, heads).to(job.lse.dtype)

    result = _weigh(job, group, scores.softmax(-1), values, at_hand).view(count, heads, -1)
    if job.bias is not None:
        result.masked_fill_(sees_nothing(scores).view(count, heads, 1), 0)
    if whole:
        job.out.copy_(result)
    else:
        job.out[group.rows] = result.to(job.out.dtype)


def _scores(job: Job, group: Group, query: Tensor, keys: Sequence[_Rows]) -> tuple[Tensor, Tensor | None]:
    """The scaled scores; and the first part of the keys, if it serves as the values and came in one chunk."""
    if len(keys) == 1 and keys[0].serves_in_place(job, _MOST_HEADS_TO_SCORE_IN_PLACE):
        return _scores_in_place(job, group, query, keys[0]), None
    queries = (query,) if len(keys) == 1 else query.split([part.width for part in keys], -1)
    paddings = (group.padding,) if group.length <= group.chunk else group.padding.split(group.chunk, -1)
    chunks, at_hand = [], None
    for chunk, scores in enumerate(paddings):
        for part_query, part in zip(queries, keys, strict=True):
            tokens = part.read(group, chunk, job.dtype)
            scores = torch.baddbmm(scores, part_query, tokens.mT, alpha=job.scale)
            if isinstance(job.values, int) and len(paddings) == 1 and part is keys[0]:
                at_hand = tokens
            # Freed now, its memory is still warm for the next read.
            del tokens
        chunks.append(scores)
    return chunks[0] if len(chunks) == 1 else torch.cat(chunks, -1), at_hand


def _scores_in_place(job: Job, group: Group, query: Tensor, keys: _Rows) -> Tensor:
    """Multiply the keys where they lie, since gathering them would cost as much again."""
    query_rows, key_rows = group.pairs(keys.geometry)
    dots = row_dots(query.flatten(0, 1).contiguous(), query_rows, keys.matrix, key_rows)
    dots = dots.view(len(group.spans), group.length, -1).mT.contiguous()
    return torch.add(group.padding, dots.view(group.batch, -1, group.length), alpha=job.scale)


def _weigh(job: Job, group: Group, weights: Tensor, values: _Rows, at_hand: Tensor | None) -> Tensor:
    """The weighted sums of the values, by sequence and query head."""
    if at_hand is not None:
        return torch.bmm(weights, at_hand[..., : job.out.shape[2]])
    if values.serves_in_place(job, _MOST_HEADS_TO_WEIGH_IN_PLACE):
        return _weigh_in_place(group, weights, values)
    parts = (weights,) if group.length <= group.chunk else weights.split(group.chunk, -1)
    result = torch.bmm(parts[0], values.read(group, 0, job.dtype))
    for chunk in range(1, len(parts)):
        result.baddbmm_(parts[chunk], values.read(group, chunk, job.dtype))
    return result[..., : job.values] if isinstance(job.values, int) else result


def _weigh_in_place(group: Group, weights: Tensor, values: _Rows) -> Tensor:
    """Sum the values where they lie."""
    rows, starts = group.bags(values.geometry)
    runs = group.length // group.run
    if runs > 1:
        weights = weights.view(-1, runs, group.run).transpose(0, 1)
    sums = torch.embedding_bag(values.matrix, rows, starts, per_sample_weights=weights.flatten())[0]
    return sums.view(runs, -1).sum(0) if runs > 1 else sums
