"""Reconciles a tensor's format tag with a call's NZ flag.

A cast to FRACTAL_NZ keeps a tensor's values and rearranges its storage. The flag says that the storage is
rearranged. So a tensor with both stands for its own values, and only an untagged one has to be decoded.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch import Tensor

from opreg_ascend import formats
from opreg_catlass._torch import is_whole
from opreg_catlass.declaring import NOT_NZ
from opreg_catlass.operands import fills_strips
from opreg_core import Target
from opreg_core.maths import nz
from opreg_core.targets import resolve

_PAGE_STRIP = 16


def reading_tags(target: Target, flags: Mapping[int, int], written: Sequence[int]) -> Callable[..., Any]:
    """A portable kernel that takes tagged tensors too. On the CPU only the simulator's have a tag."""
    kernel, places = resolve(target), set(flags.values())

    def run(*args: Any) -> Any:
        if not args[0].is_cpu:
            return kernel(*untagged(args, flags, spare=written))
        for place in places:
            if args[place] not in NOT_NZ:
                return kernel(*untagged(args, flags, spare=written))
        return kernel(*args)

    return run


def untagged(args: Sequence[Any], flags: Mapping[int, int], spare: Collection[int] = ()) -> list[Any]:
    """The same call on ND tensors, except at the positions in `spare`."""
    plain = list(args)
    for place, value in enumerate(args):
        if not isinstance(value, Tensor) or place in spare:
            continue
        tag = formats.FRACTAL_NZ if value.is_cpu and formats.is_nz(value) else formats.format_of(value)
        if tag is formats.ND or not tag.is_tiled:
            continue
        plain[place] = value = formats.cast(value, formats.ND)
        flag = args[flags[place]] if place in flags and "NZ" in tag.name else False
        if flag is True:
            plain[flags[place]] = False
        elif flag not in NOT_NZ and value.dim() == 4 and value.shape[3] % _PAGE_STRIP == 0:
            # One cache_layout covers keys and values, so it cannot be cleared for one of them.
            plain[place] = nz.encode(value, _PAGE_STRIP)
    return plain


def readable_as_stored(args: Sequence[Any], flags: Mapping[int, int]) -> list[int]:
    """The flagged operands whose tagged storage is, byte for byte, what the vendor's kernel expects."""
    return [place for place, flag in flags.items() if args[flag] not in NOT_NZ and _fits(args[place])]


def _fits(matrix: Tensor) -> bool:
    # torch_npu tiles wider dtypes by 16 too, whereas CATLASS's strips always hold 32 bytes.
    if (
        matrix.dim() < 2
        or matrix.itemsize > 2
        or matrix.is_neg()
        or formats.format_of(matrix) != formats.FRACTAL_NZ
    ):
        return False
    return fills_strips(matrix) and is_whole(matrix)
