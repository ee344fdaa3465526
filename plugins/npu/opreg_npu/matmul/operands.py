"""A matmul's operands, which may be carried in tensors of another dtype and packed along either axis."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from opreg_ascend.dtypes import E2M1, E8M0, FP4, FP8, HIFLOAT8, read_type, type_name
from opreg_ascend.scales import decode
from opreg_core import ArgumentError
from opreg_core.authoring.checks import either
from opreg_core.dtypes import dtype_name

FLOAT_KINDS = ("float32", "float16", "bfloat16")
INTEGER_KINDS = ("int8", "int4")
FLOAT8_KINDS = (*FP8, HIFLOAT8)
NARROW_KINDS = (*INTEGER_KINDS, *FLOAT8_KINDS, *FP4)
_KINDS = (*FLOAT_KINDS, *NARROW_KINDS)


class Operand(NamedTuple):
    """Matrices `[..., rows, columns]` of the type `kind`, which are decoded only when asked.

    per: how many values a stored element holds, along the axis `packed`. It is 0 for plain numbers.
    """

    name: str
    stored: Tensor
    kind: str
    rows: int
    columns: int
    per: int = 0
    packed: int = -1

    @property
    def batch(self) -> torch.Size:
        return self.stored.shape[:-2]

    def values(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Some columns, from a multiple of 8 on. Integers come as int8; the result may be a view."""
        stop = self.columns if stop is None else min(stop, self.columns)
        if not self.per:
            return self.stored[..., start:stop]
        if self.packed == -2:
            return decode(self.stored[..., start:stop].mT, self.kind).mT
        words = self.stored[..., start // self.per : -(-stop // self.per)]
        return decode(words, self.kind)[..., : stop - start]

    def decoded(self) -> Operand:
        return self._replace(stored=self.values(), per=0)

    def cut(self, start: int, stop: int) -> Operand:
        """Some rows of a decoded matrix."""
        return self._replace(stored=self.stored[start:stop], rows=stop - start)

    def expect_kind(self, reason: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise ArgumentError(self.name, f"hold {either(kinds)} {reason}", self.kind)


def left_operand(name: str, tensor: Tensor, code: int | None = None) -> Operand:
    """`code` is the argument `<name>_dtype`, which says how to read the bytes."""
    stored, kind, per = _carried(name, tensor, code, beside="float32")
    rows, columns = stored.shape[-2:]
    if kind in FP4 and stored.stride(-2) == 1 and stored.stride(-1) != 1:
        return Operand(name, stored, kind, rows * per, columns, per, -2)
    return Operand(name, stored, kind, rows, columns * (per or 1), per)


def right_operand(name: str, tensor: Tensor, left: Operand, code: int | None = None) -> Operand:
    """The weight's shape tells which axis is packed."""
    stored, kind, per = _carried(name, tensor, code, beside=left.kind)
    *batch, rows, columns = stored.shape
    pairs = zip(reversed(batch), reversed(left.batch), strict=False)
    if any(own != other and own != 1 and other != 1 for own, other in pairs):
        raise ArgumentError(name, f"have batch axes that broadcast with {list(left.batch)}", batch)
    if rows == left.columns:
        return Operand(name, stored, kind, rows, columns * (per or 1), per)
    if per > 1 and rows * per == left.columns:
        return Operand(name, stored, kind, left.columns, columns, per, -2)
    expected = f"have K = {left.columns} rows, as {left.name} has columns"
    packing = f" of {kind}, {per} to an element" if per > 1 else ""
    raise ArgumentError(name, expected, f"shape {list(stored.shape)}{packing}")


def _carried(name: str, tensor: Tensor, code: int | None, beside: str) -> tuple[Tensor, str, int]:
    if tensor.dim() < 2:
        raise ArgumentError(name, "have at least 2 dimensions", f"shape {list(tensor.shape)}")
    kind = own = dtype_name(tensor)
    if code is not None:
        kind = read_type(f"{name}_dtype", code, (*_KINDS, "int32"))
    if own == "int32" and kind in ("int32", "int4"):
        return tensor, "int4", 8
    if own == "float32" and kind in ("float32", E2M1) and beside != "float32":
        return tensor.view(torch.int32), E2M1, 8
    if own == kind and kind in FLOAT_KINDS:
        return tensor, kind, 0
    if tensor.dtype.itemsize == 1 and kind == "int8":
        return tensor.view(torch.int8), kind, 0
    if tensor.dtype.itemsize == 1 and kind in (*FLOAT8_KINDS, *FP4):
        return tensor.view(torch.uint8), kind, 2 if kind in FP4 else 1
    if code is None:
        raise ArgumentError(name, f"hold floats, int8 or int4 in int32, or come with {name}_dtype", own)
    raise ArgumentError(f"{name}_dtype", f"name a type that a {own} tensor can carry", f"{code} ({kind})")


def is_e8m0(scale: Tensor | None) -> bool:
    """A matmul's scale in any one-byte dtype is e8m0."""
    return scale is not None and scale.dtype.itemsize == 1


def expect_scale_type(argument: str, code: int | None, scale: Tensor | None) -> None:
    """A scale's `*_dtype` argument can only confirm what the tensor's dtype tells."""
    if code is not None and scale is not None:
        own = E8M0 if is_e8m0(scale) else dtype_name(scale)
        if type_name(code) != own and (type_name(code), own) != ("uint64", "int64"):
            raise ArgumentError(argument, f"name {own}, the type of its scale", f"{code} ({type_name(code)})")
