"""The activations in float64."""

import math

import torch


def silu(x, slope=1.0):
    return x / (1 + torch.exp(-slope * x))


def gelu(x, tanh=False):
    inner = (
        torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if tanh else torch.erf(x / math.sqrt(2))
    )
    return x * (1 + inner) / 2


def gated(activation, x, dim, left=True):
    first, second = x.tensor_split(2, dim)
    return activation(first) * second if left else activation(second) * first


def clipped_swiglu(x, dim, alpha, limit, bias, interleaved, count):
    rows = []
    for number, row in enumerate(x.reshape(math.prod(x.shape[:dim]), -1)):
        a, b = row.view(-1, 2).T if interleaved else row.view(2, -1)
        rows.append(silu(a.clamp(max=limit), alpha) * (b.clamp(-limit, limit) + bias) * (number < count))
    return torch.stack(rows).view(x.chunk(2, dim)[0].shape)
