"""The NZ layout: a matrix `[R, C]` stored as strips of `E` columns, `[C / E, R, E]`.

    matrix[r, c] == tiled[c // E, r, c % E]

Leading dimensions are batch dimensions, so a paged cache `[N, C / E, slots, E]` is a batch of tiled
matrices with one row per token.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

ROW_MULTIPLE = 16
_STRIP_BYTES = 32


def strip_width(dtype: torch.dtype) -> int:
    """How many elements of `dtype` fill a strip's 32 bytes."""
    return _STRIP_BYTES // dtype.itemsize


def by_rows(tiled: Tensor) -> Tensor:
    """A writable view `[..., R, C / E, E]` of `[..., C / E, R, E]`: index rows without copying the rest."""
    return tiled.transpose(-3, -2)


def untile(tiled: Tensor) -> Tensor:
    """The matrices `[..., R, C]` that `[..., C / E, R, E]` stands for, padding included."""
    return by_rows(tiled).flatten(-2)


def tile(matrix: Tensor, width: int, *, row_multiple: int = 1) -> Tensor:
    """Store `[..., R, C]` as `[..., C / width, R, width]`, padding both sizes with zeros as needed."""
    rows, columns = matrix.shape[-2:]
    extra_rows, extra_columns = -rows % row_multiple, -columns % width
    if extra_rows or extra_columns:
        matrix = pad(matrix, (0, extra_columns, 0, extra_rows))
    strips: Tensor = matrix.unflatten(-1, ((columns + extra_columns) // width, width))
    return strips.transpose(-3, -2).contiguous()


def as_tiled(stored: Tensor, width: int) -> Tensor:
    """The strips `[..., C / width, R, width]` of a tensor of shape `[..., R, C]` that is in NZ order."""
    *batch, rows, columns = stored.shape
    return stored.reshape(*batch, columns // width, rows, width)


def decode(stored: Tensor, width: int) -> Tensor:
    """The values of a tensor that keeps the shape `[..., R, C]` but is in NZ order. `width` divides `C`."""
    return untile(as_tiled(stored, width))


def encode(matrix: Tensor, width: int) -> Tensor:
    """The inverse of `decode`: the same shape, with the elements in NZ order."""
    return tile(matrix, width).view(matrix.shape)


def is_strip(tensor: Tensor) -> bool:
    """Whether the last size is that of an NZ strip. Floats that are wider than half may keep half's 16."""
    width = tensor.shape[-1]
    return width == strip_width(tensor.dtype) or (tensor.dtype.itemsize > 2 and width == 16)


def fits_nz(tensor: Tensor, columns: int) -> bool:
    """Whether `tensor` can be NZ matrices `[..., columns / C0, rows, C0]`."""
    return is_strip(tensor) and tensor.shape[-3] * tensor.shape[-1] == columns
