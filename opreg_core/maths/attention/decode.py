"""Attention for many sequences of one query each, straight from paged caches."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.decode_plan import RUN, Geometry, Group, groups
from opreg_core.maths.attention.job import Job, apply_bias
from opreg_core.maths.attention.sources import Joined, Paged, Source

# Summing values in place reads each once per query head, so larger groups do better with a product.
_MOST_HEADS_IN_PLACE = 4


class _Rows:
    """A paged cache as a matrix with a row for each head of each token."""

    __slots__ = ("geometry", "matrix", "table", "width")

    def __init__(self, source: Paged, geometry: Geometry) -> None:
        self.table, self.geometry = source.table, geometry
        count, slots, heads, self.width = source.pages.shape
        last = (count - 1) * geometry.page + (slots - 1) * geometry.slot + (heads - 1) * geometry.head
        self.matrix = source.pages.as_strided((last + 1, self.width), (self.width, 1))

    def read(self, group: Group, start: int, dtype: torch.dtype) -> Tensor:
        """One chunk of a group's tokens, as `[sequences * heads, tokens, D]`."""
        index, batch = group.index(self.geometry), len(group.spans) * self.geometry.heads
        if group.length > group.chunk:
            index = index.view(batch, -1)[:, start : start + group.chunk].flatten()
        tokens = self.matrix.index_select(0, index).view(batch, -1, self.width)
        return tokens if tokens.dtype is dtype else tokens.to(dtype)


def _as_rows(source: Source) -> _Rows | None:
    if not isinstance(source, Paged) or source.pages.dim() != 4:
        return None
    _, _, heads, width = source.pages.shape
    page, slot, head, channel = source.pages.stride()
    if heads != source.heads or channel != 1 or page % width or slot % width or head % width:
        return None
    return _Rows(source, Geometry(page // width, slot // width, head // width, heads))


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
    token_size = first.geometry.heads * job.query.shape[2]
    for group in groups(spans, first.table, token_size, job.query.device):
        _decode_group(job, group, caches[:key_parts], values)
    return True


def _decode_group(job: Job, group: Group, keys: Sequence[_Rows], values: _Rows) -> None:
    count = len(group.spans)
    _, heads, width = job.query.shape
    whole = isinstance(group.rows, slice) and count == len(job.query) == len(job.out)
    query = job.query if whole else job.query[group.rows]
    if query.dtype is not job.dtype:
        query = query.to(job.dtype)
    query = query.reshape(count * values.geometry.heads, -1, width)

    scores, first_keys = _scores(job, group, query, keys)
    if group.padding is not None:
        scores.view(count, heads, -1).add_(group.padding)
    if job.bias is not None:
        for span, own in zip(group.spans, scores.view(count, heads, 1, -1), strict=True):
            bias = job.bias(span, slice(0, 1), span.keys)
            apply_bias(own[..., : bias.shape[-1]], bias)
            if bias.shape[-1] < span.keys:
                own[..., bias.shape[-1] :] = -torch.inf
    if job.lse is not None:
        job.lse[group.rows] = scores.logsumexp(-1).view(count, heads).to(job.lse.dtype)

    result = _weigh(job, group, scores.softmax(-1), values, first_keys).view(count, heads, -1)
    if whole:
        job.out.copy_(result)
    else:
        job.out[group.rows] = result.to(job.out.dtype)


def _scores(job: Job, group: Group, query: Tensor, keys: Sequence[_Rows]) -> tuple[Tensor, Tensor | None]:
    """The scaled scores; and the first part of the keys, if it serves as the values and came in one chunk."""
    queries = (query,) if len(keys) == 1 else query.split([part.width for part in keys], -1)
    chunks, kept = [], None
    for start in range(0, group.length, group.chunk):
        tokens = keys[0].read(group, start, job.dtype)
        scores = torch.bmm(queries[0], tokens.mT)
        if isinstance(job.values, int) and group.length <= group.chunk:
            kept = tokens
        del tokens
        for part_query, part in zip(queries[1:], keys[1:], strict=True):
            scores.baddbmm_(part_query, part.read(group, start, job.dtype).mT)
        chunks.append(scores)
    return (chunks[0] if len(chunks) == 1 else torch.cat(chunks, -1)).mul_(job.scale), kept


def _weigh(job: Job, group: Group, weights: Tensor, values: _Rows, at_hand: Tensor | None) -> Tensor:
    """The weighted sums of the values, as `[sequences * Hk, H / Hk, Dv]`."""
    width = job.values if isinstance(job.values, int) else values.width
    if at_hand is not None:
        return torch.bmm(weights, at_hand[..., :width])
    if (
        group.is_large
        and weights.is_cpu
        and values.matrix.dtype is torch.float32 is job.dtype
        and weights.shape[1] <= _MOST_HEADS_IN_PLACE
        and width == values.width
    ):
        return _weigh_in_place(group, weights, values)
    if group.length <= group.chunk:
        return torch.bmm(weights, values.read(group, 0, job.dtype))
    result = weights.new_zeros(*weights.shape[:2], width)
    for start in range(0, group.length, group.chunk):
        chunk = weights[..., start : start + group.chunk]
        result.baddbmm_(chunk, values.read(group, start, job.dtype)[..., :width])
    return result


def _weigh_in_place(group: Group, weights: Tensor, values: _Rows) -> Tensor:
    """Sum the values where they lie. All heads finish one run of tokens before the next is fetched."""
    batch, heads, _ = weights.shape
    index = group.index(values.geometry).view(batch, 1, -1, RUN).expand(-1, heads, -1, -1)
    index, weights = (
        tensor.permute(2, 0, 1, 3).reshape(-1, RUN) for tensor in (index, weights.view(index.shape))
    )
    sums = embedding_bag(index, values.matrix.detach(), mode="sum", per_sample_weights=weights.contiguous())
    return sums.view(-1, batch, heads, values.width).sum(0)
