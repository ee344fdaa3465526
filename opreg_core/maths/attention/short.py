"""Attention for many short sequences at once, since one alone takes less time than setting it up."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.job import Job, additive
from opreg_core.maths.attention.sources import Packed, Source

_MOST_KEYS = 128
# How many elements of queries and keys go into one product: on a CPU, few enough to stay in its cache.
_CPU_STACK = 1 << 19
_DEVICE_STACK = 1 << 25


def attend_short(job: Job, spans: Sequence[Span]) -> list[Span]:
    """Attend for the short sequences whose lengths others share, and return the rest."""
    rest: list[Span] = []
    by_lengths: dict[tuple[int, int], list[Span]] = {}
    for span in spans:
        is_short = span.queries <= span.keys <= _MOST_KEYS
        (by_lengths.setdefault((span.queries, span.keys), []) if is_short else rest).append(span)
    _, heads, width = job.query.shape
    room = _CPU_STACK if job.query.is_cpu else _DEVICE_STACK
    for (queries, keys), alike in by_lengths.items():
        step = max(1, room // ((queries + keys) * heads * width))
        for start in range(0, len(alike), step):
            stack = alike[start : start + step]
            if len(stack) == 1 or not _attend_stack(job, stack):
                rest += stack
    return rest


def _attend_stack(job: Job, spans: Sequence[Span]) -> bool:
    """Attend, unless the sequences' biases differ in shape."""
    count, queries, keys = len(spans), spans[0].queries, spans[0].keys
    bias = None
    if job.bias is not None:
        biases = [job.bias(span, slice(0, queries), keys) for span in spans]
        if len({(own.shape, own.dtype) for own in biases}) > 1:
            return False
        keys = biases[0].shape[-1]
        bias = additive(torch.stack(biases), job.dtype).view(count, -1, queries, keys)
    if job.causal:
        diagonal = spans[0].keys - queries if job.causal == "end" else 0
        future = job.query.new_ones(1, 1, queries, keys, dtype=torch.bool).triu_(diagonal + 1)
        bias = additive(future, job.dtype) if bias is None else bias.masked_fill_(future, -torch.inf)

    key = _heads_first(_tokens(job.keys, spans)[:, :keys], job.dtype)
    if isinstance(job.values, int):
        value = key[..., : job.values]
    else:
        value = _heads_first(_tokens(job.values, spans)[:, :keys], job.dtype)

    # The heads that share a kv head become more rows, which also makes the products less thin.
    _, heads, width = job.query.shape
    kv_heads = key.shape[1]
    rows = _rows([span.row for span in spans], queries, job.query.device)
    query = _heads_first(job.query[rows].unflatten(0, (count, queries)), job.dtype, merge=heads > kv_heads)
    if bias is not None:
        planes = kv_heads if bias.shape[1] > 1 else 1
        bias = bias.expand(-1, planes * heads // kv_heads, -1, -1).reshape(len(bias), planes, -1, keys)
    query = query.view(count, kv_heads, -1, width)
    result = scaled_dot_product_attention(query, key, value, bias, scale=job.scale)
    result = result.unflatten(2, (-1, queries)).permute(0, 3, 1, 2, 4)
    if isinstance(rows, slice):
        job.out[rows].view(result.shape).copy_(result)
    else:
        job.out.index_copy_(0, rows, result.reshape(count * queries, heads, -1).to(job.out.dtype))
    return True


def _rows(starts: Sequence[int], length: int, device: torch.device) -> slice | Tensor:
    """An index for `length` rows from each start."""
    if all(after - before == length for before, after in pairwise(starts)):
        return slice(starts[0], starts[-1] + length)
    return torch.tensor([row for start in starts for row in range(start, start + length)], device=device)


def _tokens(source: Source, spans: Sequence[Span]) -> Tensor:
    """`[sequences, L, Hk, D]`."""
    if not isinstance(source, Packed):
        return torch.stack([source(span) for span in spans])
    rows = _rows([span.key_row for span in spans], spans[0].keys, source.tokens.device)
    return torch.unflatten(source.tokens[rows], 0, (len(spans), -1))


def _heads_first(tokens: Tensor, dtype: torch.dtype, *, merge: bool = False) -> Tensor:
    """`[sequences, heads, rows, D]` in `dtype`; contiguous if heads and rows are to `merge`."""
    tokens = tokens.transpose(1, 2)
    if tokens.dtype is dtype and tokens.stride(3) == 1 and not merge:
        return tokens
    return tokens.to(dtype, memory_format=torch.contiguous_format).contiguous()
