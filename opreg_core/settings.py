"""The environment variables that opreg reads."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opreg_core.errors import did_you_mean

ALLOW = "OPREG_PLUGINS"
DISABLE = "OPREG_DISABLE"
PREFER = "OPREG_PREFER"
STRICT = "OPREG_STRICT"


def names_in(variable: str) -> list[str]:
    """The names in a variable, in lower case and in order."""
    return os.environ.get(variable, "").replace(",", " ").lower().split()


def is_strict() -> bool:
    return os.environ.get(STRICT, "").strip().lower() not in ("", "0", "false", "no", "off")


def unmatched(variable: str, kind: str, known: Iterable[str]) -> list[str]:
    """A message for each name in a variable that is none of the known ones."""
    choices = sorted({name.lower() for name in known})
    return [
        f"{variable} names {name!r}, which is no installed {kind}."
        + (did_you_mean(name, choices) or f" Installed: {', '.join(choices) or 'none'}.")
        for name in names_in(variable)
        if name not in choices
    ]
