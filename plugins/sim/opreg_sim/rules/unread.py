"""Tests an op's limits on a call that has no values yet. A limit that reads one is left to the replay."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from torch import Tensor

from opreg_core import Limit
from opreg_core.catalogue import Entry
from opreg_core.limits import applies, limit_test, listed_limits
from opreg_sim.device.indices import DEVICES
from opreg_sim.device.memory import CPU
from opreg_sim.device.rehearsal import Layout

# Lists of these names hold what a task update may correct.
_LENGTHS = re.compile("len|seq|group_list")


class _Unread(Tensor):
    """A meta tensor that passes for a host view."""

    is_cpu = True
    device = CPU


class _UnreadOnDevice(Tensor):
    is_cpu = False
    is_npu = True
    device = DEVICES[0]


class _UnreadList(list[int]):
    def _refuse(self, *args: object) -> NoReturn:
        raise LookupError("A capture reads no lengths.")

    __iter__ = __getitem__ = __contains__ = _refuse


def unread_test(
    entry: Entry, chip: str, moved: Collection[str]
) -> Callable[[Mapping[str, Any]], list[Limit]]:
    """Like `limit_test`. `moved` are the host arguments that the caller has on the npu."""
    apart: list[Any] = [[limit] for limit in listed_limits(entry) if applies(limit, chip)]
    tests = [
        limit_test(replace(entry, op=replace(entry.op, limits=limits)), chip)
        for limits in apart or [entry.op.limits]
    ]

    def hidden(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return Layout.of(value).empty("meta").as_subclass(_UnreadOnDevice if name in moved else _Unread)
        if type(value) is not list or not value:
            return value
        if type(value[0]) is int and _LENGTHS.search(name):
            return _UnreadList(value)
        return [hidden(name, item) for item in value]

    def test(arguments: Mapping[str, Any]) -> list[Limit]:
        unread, broken = {name: hidden(name, value) for name, value in arguments.items()}, []
        for one in tests:
            with suppress(Exception):
                broken += one(unread)
        return broken

    return test
