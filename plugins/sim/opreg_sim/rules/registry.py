"""The chip's limits on every op of the registry, whether or not its plugin declares them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Limit
from opreg_core.catalogue import Entry
from opreg_core.limits import applies, limit_test, listed_limits


def on_chip(entry: Entry, chip: str) -> Entry:
    """The op with all the limits that hold for it on this chip, and no others."""
    listed = listed_limits(entry)
    if entry.op.limits and not listed:
        return _with_limits(entry, _asking_too(entry, chip)) if applies(NO_BFLOAT16, chip) else entry
    limits = listed if NO_BFLOAT16 in listed else [*listed, NO_BFLOAT16]
    return _with_limits(entry, [limit for limit in limits if applies(limit, chip)])


def _asking_too(entry: Entry, chip: str) -> Callable[..., list[Limit]]:
    """For an op whose limits are a function."""
    tests = limit_test(entry, chip), limit_test(_with_limits(entry, [NO_BFLOAT16]), chip)
    names = [slot.name for slot in entry.schema.arguments]

    def broken(chip: str, /, *args: Any, **kwargs: Any) -> list[Limit]:
        arguments = dict(zip(names, args, strict=False)) | kwargs
        return [limit for test in tests for limit in test(arguments)]

    return broken


def _with_limits(entry: Entry, limits: Any) -> Entry:
    return replace(entry, op=replace(entry.op, limits=limits))
