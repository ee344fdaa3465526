"""The private torch APIs that this package uses."""

from __future__ import annotations

from torch import Tensor


def is_whole(tensor: Tensor) -> bool:
    """Whether a tensor is all of its storage, and in the shape that the storage was made for."""
    reshaped = tensor._base is not None and tensor._base.shape != tensor.shape
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes() and not reshaped
