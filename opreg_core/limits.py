"""Tests a call against an op's declared hardware limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from types import SimpleNamespace
from typing import Any

from opreg_core.catalogue import Entry
from opreg_core.declarations import Limit
from opreg_core.targets import resolve


def applies(limit: Limit, chip: str) -> bool:
    return _among(chip, *_globs(limit.on)) and not _among(chip, *_globs(limit.unless_on))


def _globs(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


@cache
def _among(chip: str, *globs: str) -> bool:
    return any(fnmatchcase(chip.lower(), glob.lower()) for glob in globs)


def listed_limits(entry: Entry) -> Sequence[Limit]:
    """The limits that are data. Those given as a function cannot be listed."""
    limits = entry.op.limits
    return limits if isinstance(limits, Sequence) and not isinstance(limits, str) else ()


def broken_limits(entry: Entry, chip: str, arguments: Mapping[str, Any]) -> list[Limit]:
    """`arguments` holds every argument under its schema name, in order."""
    limits = entry.op.limits
    if isinstance(limits, str) or not isinstance(limits, Sequence):
        positional = [arguments[slot.name] for slot in entry.schema.arguments if not slot.keyword_only]
        keywords = {slot.name: arguments[slot.name] for slot in entry.schema.arguments if slot.keyword_only}
        reasons = resolve(limits, role=f"the limits of {entry.name}")(chip, *positional, **keywords) or ()
        return [reason if isinstance(reason, Limit) else Limit(str(reason)) for reason in reasons]
    call = SimpleNamespace()
    vars(call).update(zip(entry.op.arg_names or arguments, arguments.values(), strict=True))
    return [
        replace(limit, text=f"{limit.text}, but got {limit.got(call)}") if limit.got else limit
        for limit in listed_limits(entry)
        if applies(limit, chip) and not (limit.holds and limit.holds(call))
    ]
