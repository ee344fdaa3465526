"""The private torch APIs that only the stand-ins use."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

storage_use_count = torch._C._storage_Use_Count


def backend_named(name: str) -> Any:
    return import_module("torch._dynamo").lookup_backend(name)


def device_context() -> type:
    """The class behind `with torch.device(...)`. It must have seen the factories before they are wrapped."""
    module = import_module("torch.utils._device")
    module._device_constructors()
    context: type = module.DeviceContext
    return context


def allow_on_lazy_parameters(method: Callable[..., Any]) -> None:
    mixin: Any = torch.nn.parameter.UninitializedTensorMixin
    mixin._allowed_methods.append(method)
