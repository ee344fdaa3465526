"""Gated activations, in float32."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import silu


def halves(x: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """Views of the first and the second half of a dimension of even size."""
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


def swiglu(gate: Tensor, other: Tensor) -> Tensor:
    """`silu(gate) * other`, as a new float32 tensor."""
    return silu(gate.float()) * other


def clipped_swiglu(gate: Tensor, other: Tensor, alpha: float, limit: float, bias: float) -> Tensor:
    """GPT-OSS's SwiGLU, as a new float32 tensor. The gate is clipped from above only."""
    gate = gate.float().clamp(max=limit)
    return gate * (alpha * gate).sigmoid() * (other.float().clamp(-limit, limit) + bias)
