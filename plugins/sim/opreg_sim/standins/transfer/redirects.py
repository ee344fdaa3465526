"""Wrappers that turn "cuda" and "nccl" in a call's arguments into "npu" and "hccl"."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


def on_npu(value: Any) -> Any:
    """Only whole device names change, so that a file named cuda.pt keeps its name."""
    if isinstance(value, str) and (value == "cuda" or (value.startswith("cuda:") and value[5:].isdigit())):
        return "npu" + value[4:]
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if type(value) is dict:
        return {on_npu(key): on_npu(item) for key, item in value.items()}
    return value


def _on_hccl(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"(\w+:)?\w+(,\w+:\w+)*", value):
        return re.sub(r"\bnccl\b", "hccl", re.sub(r"\bcuda\b", "npu", value), flags=re.IGNORECASE)
    return type(value)(map(on_npu, value)) if type(value) in (list, tuple) else on_npu(value)


def to_npu(function: Callable[..., Any], change: Callable[[Any], Any] = on_npu) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*[change(arg) for arg in args], **{key: change(arg) for key, arg in kwargs.items()})

    return call


def to_hccl(function: Callable[..., Any]) -> Callable[..., Any]:
    return to_npu(function, _on_hccl)


def class_to_npu(real: type) -> type:
    """For a C++ class, whose constructor cannot be wrapped. The twin makes and recognises the real instances."""

    class Twin(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return to_npu(real if cls is twin else super().__call__)(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is twin else bool(super().__instancecheck__(instance))

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is twin else bool(super().__subclasscheck__(other))

    twin: type = Twin(real.__name__, (real,), {"__module__": "torch"})
    return twin


def wrap(root: Any, paths: str, wrapper: Callable[[Any], Any] = to_npu) -> None:
    """Wrap each "function" or "Class.method" in `paths`. A library's release need not have every one."""
    for path in paths.split():
        holder, _, name = path.rpartition(".")
        owner = getattr(root, holder, None) if holder else root
        if hasattr(owner, name):
            setattr(owner, name, wrapper(getattr(owner, name)))
