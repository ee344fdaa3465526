"""Limits that hold for the ops of every Ascend plugin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opreg_ascend.chips import INFERENCE
from opreg_ascend.formats import is_nz
from opreg_core import Limit
from opreg_core.dtypes import dtype_name


def _is_bfloat16(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_bfloat16, value))
    return (hasattr(value, "dtype") or hasattr(value, "itemsize")) and dtype_name(value) == "bfloat16"


def _in_bfloat16(call: Any) -> list[str]:
    return [name for name, value in vars(call).items() if _is_bfloat16(value)]


NO_BFLOAT16 = Limit(
    "float16 must take the place of bfloat16",
    lambda call: not _in_bfloat16(call),
    on=INFERENCE,
    got=lambda call: f"bfloat16 for {', '.join(_in_bfloat16(call))}",
)


def tagged_nz(names: str, are_tiled: Callable[[Any], object], **where: Any) -> Limit:
    """Where `are_tiled(call)`, the named caches carry the format tag."""
    arguments = names.split()

    def holds(call: Any) -> bool:
        return not are_tiled(call) or all(is_nz(getattr(call, name)) for name in arguments)

    return Limit(
        f"as NZ caches, {' and '.join(arguments)} must carry the format tag of npu_format_cast(cache, 29)",
        holds,
        **where,
    )
