"""The private parts of torch that `transfer_to_npu` patches."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from opreg_core.import_hooks import once_imported


def device_context() -> type:
    """The class behind `with torch.device(...)`. It must have seen the factories before they are wrapped."""
    module = import_module("torch.utils._device")
    module._device_constructors()
    context: type = module.DeviceContext
    return context


def allow_on_lazy_parameters(method: Callable[..., Any]) -> None:
    mixin: Any = import_module("torch.nn.parameter").UninitializedTensorMixin
    mixin._allowed_methods.append(method)


def answer_for_cuda(device_type: Callable[[], str | None]) -> None:
    """Replace the helpers that would take an available `torch.cuda` at its word, wherever they were imported."""
    for name, answer, modules in (
        ("_get_available_device_type", device_type, ("_utils", "distributed.checkpoint.filesystem")),
        ("has_triton", lambda **kinds: False, ("utils._triton", "_dynamo.utils", "_inductor.compile_fx")),
        # Where triton is installed, Dynamo asks these about every value. The second name is torch 2.14's.
        ("_device_supports_tma", lambda: False, ("utils._triton",)),
        ("_device_supports_tensor_descriptor", lambda: False, ("utils._triton",)),
        ("_host_emptyCache", lambda: None, ("_C",)),
    ):
        for module in modules:
            once_imported(f"torch.{module}", partial(_set, f"torch.{module}", name, answer))


def _set(module: str, name: str, value: object) -> None:
    setattr(sys.modules[module], name, value)


def wrap_group_internals(wrapper: Callable[[Any], Any]) -> None:
    """The one that takes a device, and the one behind every way to make a subgroup."""
    c10d: Any = torch.distributed.distributed_c10d
    c10d.ProcessGroup._get_backend = wrapper(c10d.ProcessGroup._get_backend)
    c10d._new_group_with_tag = wrapper(c10d._new_group_with_tag)
