"""The target of an op's `rules`. This module imports no torch."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from opreg_core import Factory
from opreg_core.import_hooks import once_imported


def sharded_as(plan: str) -> Factory:
    """`plan` names a function of `plans`, which labels the dimensions of a call's tensors."""
    return Factory(f"{__name__}:rules", plan)


def rules(plan: str) -> Callable[[Any], object]:
    def register(op: Any) -> None:
        import_module("opreg_npu.sharding.local_calls").register(op, plan)

    return lambda op: once_imported("torch.distributed.tensor", lambda: register(op))
