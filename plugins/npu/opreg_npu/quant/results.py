"""What the quantising ops share: the types of their results, and terms that broadcast."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_ascend.dtypes import FP8, HIFLOAT8, storage_dtype
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_dtype
from opreg_core.maths.quantise import pack_int4_words

BYTE_KINDS = ("int8", *FP8, HIFLOAT8)
NUMBERS = (*FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64)


def empty_result(name: str, source: Tensor, kind: str) -> Tensor:
    """For `source`, the argument `name`, once quantised. int4 goes 8 to an int32."""
    if kind != "int4":
        return source.new_empty(source.shape, dtype=storage_dtype(kind))
    if source.dim() == 0 or source.shape[-1] % 8:
        raise ArgumentError(name, "have a last size that is divisible by 8, to be packed", list(source.shape))
    return source.new_empty(*source.shape[:-1], source.shape[-1] // 8, dtype=torch.int32)


def stored(encoded: Tensor, kind: str) -> Tensor:
    return pack_int4_words(encoded) if kind == "int4" else encoded.contiguous()


def spread(name: str, terms: Tensor, shape: Sequence[int], axis: int = -1) -> Tensor:
    """Float32 terms that broadcast to `shape`: one element, a vector along `axis`, or of such a shape already."""
    expect_dtype(name, terms, *NUMBERS)
    if terms.numel() == 1:
        return terms.reshape(()).float()
    view = terms
    if terms.dim() == 1 and len(shape) > 1:
        if not -len(shape) <= axis < len(shape):
            raise ArgumentError("axis", f"be an axis of the shape {list(shape)}", axis)
        view = terms[(slice(None), *[None] * (len(shape) - 1 - axis % len(shape)))]
    pairs = zip(reversed(view.shape), reversed(shape), strict=False)
    if view.dim() > len(shape) or any(size != wanted and size != 1 for size, wanted in pairs):
        expected = f"have one element, lie along axis {axis} of {list(shape)}, or broadcast to it"
        raise ArgumentError(name, expected, f"shape {list(terms.shape)}")
    return view.float()


def affine(values: Tensor, scale: Tensor | None, offset: Tensor | None, *, divide: bool) -> Tensor:
    if scale is not None:
        values = values / scale if divide else values * scale
    return values if offset is None else values + offset


def group_of_rows(edges: Sequence[int], device: torch.device) -> Tensor:
    """The group of each row, up to the last group's end."""
    return torch.repeat_interleave(torch.tensor(edges, device=device).diff(), output_size=edges[-1])
