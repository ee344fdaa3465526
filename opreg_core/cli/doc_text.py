"""Undoes the line breaks that a doc has only to fit its source file, so that it can be set in any width."""

from __future__ import annotations

import re
from inspect import cleandoc
from itertools import pairwise

# "- a point", or "x, y: what these arguments are".
_ITEM = re.compile(r"- |\w+(, \w+)*: ")
# A line this long ends where it does for lack of room, whatever it ends with.
_FULL_LINE = 90


def summary(doc: str) -> str:
    """The first paragraph, on one line."""
    return " ".join(cleandoc(doc).partition("\n\n")[0].split())


def paragraphs(doc: str) -> list[list[str]]:
    """Each paragraph's lines, of which each is a run of prose, a formula or an item of a list."""
    return [_unwrapped(text.splitlines()) for text in re.split(r"\n\s*\n", cleandoc(doc)) if text.strip()]


def is_item(line: str) -> bool:
    return _ITEM.match(line) is not None


def _unwrapped(lines: list[str]) -> list[str]:
    joined = lines[:1]
    for before, line in pairwise(lines):
        if line.startswith(" "):
            continues = is_item(joined[-1])
        else:
            complete = before.endswith((".", ":")) or " = " in before or before.startswith(" ")
            continues = not is_item(line) and (len(before) >= _FULL_LINE or not complete)
        if continues:
            joined[-1] += f" {line.strip()}"
        else:
            joined.append(line)
    return joined
