"""The private parts of Inductor that this plugin uses.

This module is loaded in the middle of Inductor's own import, so it imports the rest only when asked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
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
    """Compiles as `backend="inductor"` does. torch_npu hooks that wrapper to load its Inductor backend."""
    from torch._inductor import compile_fx as compiling

    inductor: Any = torch._TorchCompileInductorWrapper(None, None, None)
    if not more_decompositions:
        return inductor(module, inputs)  # type: ignore[no-any-return]
    # The wrapper takes no table, and torch_npu's own entries arrive only during the call.
    select = vars(compiling)["select_decomp_table"]
    with mock.patch.object(compiling, "select_decomp_table", lambda: {**select(), **more_decompositions}):
        return inductor(module, inputs)  # type: ignore[no-any-return]
