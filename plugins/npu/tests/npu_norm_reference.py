"""The norms in float64."""

import torch


def rms_norm(x, gamma, epsilon):
    rows = x.double().flatten(-gamma.dim())
    rstd = 1 / torch.sqrt((rows * rows).sum(-1, keepdim=True) / gamma.numel() + epsilon)
    return (rows * rstd).reshape(x.shape) * gamma.double(), rstd.reshape(*rows.shape[:-1], *[1] * gamma.dim())


def add_layer_norm(x1, x2, gamma, beta, epsilon):
    x = x1.double() + x2.double()
    rows = x.flatten(-gamma.dim())
    mean = rows.sum(-1, keepdim=True) / gamma.numel()
    rstd = 1 / torch.sqrt(((rows - mean) ** 2).sum(-1, keepdim=True) / gamma.numel() + epsilon)
    return torch.layer_norm(x, gamma.shape, gamma.double(), beta.double(), epsilon), mean, rstd, x
