"""Seeded tensors for the families' samples."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_ascend import formats
from opreg_core.targets import Target


class Draw:
    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def values(self, dtype: torch.dtype, *shape: int, scale: float = 1.0) -> Tensor:
        """Normal values times `scale`; for int8, uniform ones over its whole range."""
        if dtype == torch.int8:
            return self.integers(-128, 128, *shape, dtype=dtype)
        return (torch.randn(shape, generator=self._generator, device="cpu") * scale).to(dtype)

    def around(self, middle: float, dtype: torch.dtype, *shape: int) -> Tensor:
        """Values within half of `middle` of it, as scales need."""
        return ((torch.rand(shape, generator=self._generator, device="cpu") + 0.5) * middle).to(dtype)

    def integers(self, low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.randint(low, high, shape, dtype=dtype, generator=self._generator, device="cpu")


def int32(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cpu")


def in_nz(*names: str) -> dict[str, Target]:
    """The formats of a sample whose named arguments are tiled, which the vendor tells by their tag."""
    return dict.fromkeys(names, _tagged_nz)


def _tagged_nz(tensor: Tensor) -> Tensor:
    if tensor.device.type == "npu":
        # Some chips start with it off, and a cast then stays ND.
        vars(torch)["npu"].config.allow_internal_format = True
    return formats.cast(tensor, formats.FRACTAL_NZ)


def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device="cpu")
