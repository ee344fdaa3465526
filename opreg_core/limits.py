"""Tests a call against an op's declared hardware limits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from opreg_core.catalogue import Entry
from opreg_core.declarations import Limit
from opreg_core.schema import Schema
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
    return limit_test(entry, chip)(arguments)


def limit_test(entry: Entry, chip: str) -> Callable[[Mapping[str, Any]], list[Limit]]:
    """`broken_limits` for many calls: what applies on the chip is worked out once."""
    limits = entry.op.limits
    if isinstance(limits, str) or not isinstance(limits, Sequence):
        return partial(_ask, resolve(limits, role=f"the limits of {entry.name}"), entry.schema, chip)
    return partial(
        _test, [limit for limit in listed_limits(entry) if applies(limit, chip)], entry.op.arg_names
    )


def _test(limits: Sequence[Limit], names: Sequence[str], arguments: Mapping[str, Any]) -> list[Limit]:
    call = SimpleNamespace()
    call.__dict__.update(zip(names, arguments.values(), strict=True) if names else arguments)
    return [
        replace(limit, text=f"{limit.text}, but got {limit.got(call)}") if limit.got else limit
        for limit in limits
        if not (limit.holds and limit.holds(call))
    ]


def _ask(
    function: Callable[..., Any], schema: Schema, chip: str, arguments: Mapping[str, Any]
) -> list[Limit]:
    positional = [arguments[slot.name] for slot in schema.arguments if not slot.keyword_only]
    keywords = {slot.name: arguments[slot.name] for slot in schema.arguments if slot.keyword_only}
    reasons = function(chip, *positional, **keywords) or ()
    return [reason if isinstance(reason, Limit) else Limit(str(reason)) for reason in reasons]
