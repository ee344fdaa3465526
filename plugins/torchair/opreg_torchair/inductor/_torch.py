"""The private parts of Inductor that this plugin uses.

This module is loaded in the middle of Inductor's own import, so it imports the rest only when asked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._inductor.codegen.common import (
    DeviceOpOverrides,
    device_op_overrides_dict,
    get_device_op_overrides,
)

__all__ = ["DeviceOpOverrides", "compile_fx", "overrides_by_device", "wants_eager_random"]


def overrides_by_device() -> dict[str, Any]:
    # An older torch loads its built-in overrides only while the table is empty.
    if not device_op_overrides_dict:
        get_device_op_overrides("cpu")
    return device_op_overrides_dict


def wants_eager_random() -> bool:
    from torch._inductor import config

    return bool(config.fallback_random)


def compile_fx(
    module: Any, inputs: Sequence[Any], more_decompositions: Mapping[Any, Any]
) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    table = {**select_decomp_table(), **more_decompositions} if more_decompositions else None
    compiled: Any = compile_fx(module, inputs, decompositions=table)
    return compiled  # type: ignore[no-any-return]
