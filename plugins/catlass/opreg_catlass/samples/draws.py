"""Seeded random tensors for samples."""

from __future__ import annotations

import torch
from torch import Tensor

NO_FLAGS = (False, False, False, False)


class Draws:
    def __init__(self, seed: int = 0) -> None:
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
        return torch.randn(shape, generator=self.generator, device="cpu", dtype=torch.float32).to(dtype)

    def uniform(self, *shape: int, low: float, high: float, dtype: torch.dtype = torch.float32) -> Tensor:
        unit = torch.rand(shape, generator=self.generator, device="cpu", dtype=torch.float32)
        return (low + (high - low) * unit).to(dtype)

    def integers(
        self, *shape: int, low: int = -128, high: int = 128, dtype: torch.dtype = torch.int8
    ) -> Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device="cpu", dtype=dtype)

    def scales(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Small enough to keep a product of int8 values within float16."""
        return self.uniform(*shape, low=0.005, high=0.02, dtype=dtype)

    def packed_scales(self, count: int) -> Tensor:
        """float32 bits in int64, with the 10 bits of mantissa that Ascend keeps."""
        return self.scales(count, dtype=torch.float16).float().view(torch.int32).long()
