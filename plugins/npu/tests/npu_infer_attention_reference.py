"""Attention for one sequence, naively and in float64."""

import torch


def attention(query, key, value, scale, visible, bias=None, sink=None):
    """query [Q, N, D], key and value [L, Nk, D], visible [Q, L], bias [N, Q, L]: output and lse."""
    group = query.shape[1] // key.shape[1]
    out = torch.zeros(len(query), query.shape[1], value.shape[2], dtype=torch.float64)
    lse = torch.full(out.shape[:2], torch.inf, dtype=torch.float64)
    seeing = visible.any(1)
    for head in range(query.shape[1]):
        scores = scale * query[:, head].double() @ key[:, head // group].double().T
        powers = (scores if bias is None else scores + bias[head]).exp() * visible
        total = powers.sum(1) + (0 if sink is None else sink[head].double().exp())
        out[seeing, head] = (powers @ value[:, head // group].double() / total[:, None])[seeing]
        lse[seeing, head] = total.log()[seeing]
    return out, lse


def in_band(mode, queries, keys, before=0, after=0):
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    distance = j - i - (keys - queries if mode in (3, 4) else 0)
    if mode in (0, 4):
        return (distance >= -before) & (distance <= after)
    return distance <= (keys if mode == 1 else 0)


def paginate(sequences, table, slots):
    """A cache [blocks, slots, Nk, D] whose unused slots hold NaN."""
    cache = torch.full((table.numel(), slots, *sequences[0].shape[1:]), torch.nan)
    for row, tokens in zip(table, sequences, strict=True):
        positions = torch.arange(len(tokens))
        cache[row[positions // slots].long(), positions % slots] = tokens
    return cache
