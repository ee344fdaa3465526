"""Seeded tensors for samples. They are on the CPU, and alike, whatever torch's defaults are."""

from __future__ import annotations

import torch
from torch import Tensor


class Draws:
    def __init__(self, seed: int = 0) -> None:
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float16, scale: float = 1.0) -> Tensor:
        unit = torch.randn(shape, generator=self.generator, device="cpu", dtype=torch.float32)
        return (unit * scale).to(dtype)

    def uniform(self, *shape: int, low: float, high: float, dtype: torch.dtype = torch.float32) -> Tensor:
        unit = torch.rand(shape, generator=self.generator, device="cpu", dtype=torch.float32)
        return (low + (high - low) * unit).to(dtype)

    def scales(self, *shape: int, around: float = 0.0125, dtype: torch.dtype = torch.float32) -> Tensor:
        """Within half of `around` of it. The default keeps a product of int8 values within float16."""
        return self.uniform(*shape, low=around / 2, high=around * 1.5, dtype=dtype)

    def integers(
        self, *shape: int, low: int = -128, high: int = 128, dtype: torch.dtype = torch.int8
    ) -> Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device="cpu", dtype=dtype)

    def values(self, *shape: int, dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        """`normal` for a float dtype, and `integers` for int8."""
        return self.integers(*shape) if dtype == torch.int8 else self.normal(*shape, dtype=dtype, scale=scale)

    def distinct(self, *shape: int, below: int, dtype: torch.dtype = torch.int32) -> Tensor:
        """Indices without repeats, as slots and block tables need."""
        shuffled = torch.randperm(below, generator=self.generator, device="cpu", dtype=dtype)
        return shuffled[: torch.Size(shape).numel()].clone().view(shape)


def indices(values: object, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


def zeros(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device="cpu")
