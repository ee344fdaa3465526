"""Rotary embeddings in float64, pair by pair."""

import torch


def pairs(width, mode):
    if mode == "interleave":
        return [(i, i + 1) for i in range(0, width, 2)]
    span = width // 2 if mode == "quarter" else width
    return [(start + i, start + i + span // 2) for start in range(0, width, span) for i in range(span // 2)]


def turn_matrix(width, mode):
    matrix = torch.zeros(width, width, dtype=torch.float64)
    for u, v in pairs(width, mode):
        matrix[v, u], matrix[u, v] = -1, 1
    return matrix


def rope(x, cos, sin, mode="half"):
    return x.double() * cos.double() + x.double() @ turn_matrix(x.shape[-1], mode) * sin.double()


def interleave_rope(x, cos, sin):
    return rope(x[..., [*range(0, x.shape[-1], 2), *range(1, x.shape[-1], 2)]], cos, sin)


def mrope(positions, x, cache, head_size, mode, axis_of_pair):
    result, half = x.double().clone(), cache.shape[1] // 2
    for token in range(len(x)):
        for pair, (u, v) in enumerate(pairs(2 * half, mode)):
            row = cache[positions[axis_of_pair[pair], token]].double()
            first, second = x[token, u::head_size].double(), x[token, v::head_size].double()
            result[token, u::head_size] = first * row[pair] - second * row[half + pair]
            result[token, v::head_size] = second * row[pair] + first * row[half + pair]
    return result
