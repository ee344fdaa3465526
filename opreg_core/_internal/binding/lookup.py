"""Finds things by name: torch's op objects, and a plugin's lazy targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opreg_core._internal.binding import _torch
from opreg_core.schema import explicit
from opreg_core.targets import Factory, Target, resolve


def find_op(name: str) -> Any:
    """`torch.ops.ns.op` for "ns::op", and its overload for "ns::op.overload"."""
    namespace, _, local = name.partition("::")
    packet, _, overload = local.partition(".")
    found = getattr(getattr(torch.ops, namespace), packet)
    return getattr(found, overload) if overload else found


def find_overload(name: str) -> Any:
    return find_op(explicit(name))


def load_target(target: Target, role: str) -> Callable[..., Any]:
    if not isinstance(target, str | Factory):
        return target
    with _torch.outside_any_trace():
        return resolve(target, role=role)
