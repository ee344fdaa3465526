"""Mixtures of experts, a token and a route at a time, in float64."""

import math

import torch


def best(scores, k):
    return sorted(range(len(scores)), key=lambda expert: (-scores[expert], expert))[:k]


def sorted_routes(ids):
    flat = ids.flatten().tolist()
    return sorted(range(len(flat)), key=lambda route: (flat[route], route))


def gating(x, k, bias, k_group, group_count, group_select_mode, norm_type, factor):
    norm = x.double().sigmoid() if norm_type else x.double().softmax(1)
    weights, ids, size = [], [], x.shape[1] // group_count
    for row in norm:
        scores = (row + bias.double()).tolist()
        groups = [sorted(scores[start : start + size]) for start in range(0, len(scores), size)]
        kept = best([sum(group[-1 - group_select_mode :]) for group in groups], k_group)
        ids.append(best([s if e // size in kept else -math.inf for e, s in enumerate(scores)], k))
        weights.append(row[ids[-1]] / (row[ids[-1]].sum() if norm_type else 1) * factor)
    return torch.stack(weights), torch.tensor(ids, dtype=torch.int32)


def routing(x, ids, first, end, capacity=None):
    """The rows (unused ones are 0), each route's row or -1, and the counts."""
    flat, picks = ids.flatten().tolist(), ids.shape[1]
    rows = torch.zeros(end * capacity if capacity else len(flat), x.shape[1], dtype=torch.float64)
    place, counts = [-1] * len(flat), [0] * (end - first)
    for route in sorted_routes(ids):
        if first <= (expert := flat[route]) < end:
            if not capacity or counts[expert] < capacity:
                place[route] = expert * capacity + counts[expert] if capacity else sum(counts)
                rows[place[route]] = x[route // picks].double()
            counts[expert - first] += 1
    return rows, place, counts


def dense_layer(x, ids, probs, up, down):
    out = []
    for token, experts, weights in zip(x.double(), ids.tolist(), probs.double(), strict=True):
        total = 0
        for expert, weight in zip(experts, weights, strict=True):
            gate, other = (token @ up[expert].double()).chunk(2)
            total = total + weight * ((gate * gate.sigmoid() * other) @ down[expert].double())
        out.append(total)
    return torch.stack(out)
