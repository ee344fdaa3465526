"""Tells opreg when someone first asks `torch.ops` for an op, so that work can wait until then."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from opreg_core._internal.binding import _torch


class Listener(NamedTuple):
    """Both get "ns::op". `before` may define it, and returns what to do once torch has its object."""

    before: Callable[[str], Callable[[], None] | None]
    missing: Callable[[str], Exception | None]


_listeners: dict[str, dict[object, Listener]] = {}


def listen(owner: object, namespaces: set[str], listener: Listener) -> None:
    """From now on `owner` hears of exactly these namespaces."""
    for namespace in namespaces | _listeners.keys():
        others = {key: one for key, one in _listeners.get(namespace, {}).items() if key is not owner}
        _listeners[namespace] = others | {owner: listener} if namespace in namespaces else others
        if not _listeners[namespace]:
            del _listeners[namespace]
        holder = getattr(torch.ops, namespace) if namespace in namespaces else None
        # A hook in the namespace's `__dict__` cannot replace torch's error, and Dynamo refuses a proxy.
        if type(holder) is _torch.OpNamespace:
            holder.__class__ = _OpNamespace


class _OpNamespace(_torch.OpNamespace):  # type: ignore[misc]
    # Ops take their `__module__` from here, and FX writes it into generated code.
    __module__ = _torch.OpNamespace.__module__

    @_torch.hide_from_dynamo
    def __getattr__(self, op_name: str) -> Any:
        name = f"{self.name}::{op_name}"
        listeners = [] if op_name.startswith("__") else list(_listeners.get(self.name, {}).values())
        afterwards = [listener.before(name) for listener in listeners]
        try:
            packet = vars(self).get(op_name) or super().__getattr__(op_name)
        except AttributeError:
            for listener in listeners:
                if (error := listener.missing(name)) is not None:
                    raise error from error.__cause__
            raise
        for action in filter(None, afterwards):
            action()
        return packet
