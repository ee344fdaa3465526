"""Names dtypes without importing torch, for declared limits and for messages."""

from __future__ import annotations

from functools import cache


def dtype_name(value: object) -> str:
    """The name of a dtype, or of a tensor's: "float16"."""
    return _short_name(getattr(value, "dtype", value))


@cache
def _short_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
