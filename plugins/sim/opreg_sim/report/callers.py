"""Finds the line of the program that is behind a call."""

from __future__ import annotations

import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from types import FrameType

_MACHINERY = re.compile(r"opreg(_|\.|$)|(torch|_pytest)(\.|$)")
_PYTHON = sysconfig.get_path("stdlib")
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_SCRIPTS = sysconfig.get_path("scripts")


def is_machinery(frame: FrameType) -> bool:
    """Whether it runs code of opreg, torch, pytest or Python itself, or code that they have generated."""
    file = frame.f_code.co_filename
    if _MACHINERY.match(frame.f_globals.get("__name__", "opreg")) or file.startswith(
        ("<frozen", "<eval_with")
    ):
        return True
    return file.startswith(_PYTHON) and not _INSTALLED.match(file)


def stack_level() -> int:
    """The `stacklevel` at which a warning from the calling function points at the program."""
    levels = enumerate(_outwards(sys._getframe(1)), 1)
    return next((level for level, frame in levels if not is_machinery(frame)), 1)


def program_line() -> tuple[str | None, int | None, str | None]:
    """The user's file and line, and the line of an installed library that made the call for it."""
    frames = [frame for frame in _outwards(sys._getframe(1)) if not is_machinery(frame)]
    if not frames:
        # A thread of the autograd engine works for the one that waits in `backward`.
        waiting = sys._current_frames().get(threading.main_thread().ident or 0)
        frames = [frame for frame in _outwards(waiting) if not is_machinery(frame)]
    if not frames:
        return None, None, None
    nearest = frames[0]
    own = next((frame for frame in frames if not _is_installed(frame.f_code.co_filename)), nearest)
    library = f"{_INSTALLED.sub('', nearest.f_code.co_filename)}:{nearest.f_lineno}"
    return own.f_code.co_filename, own.f_lineno, None if own is nearest else library


def _is_installed(file: str) -> bool:
    # multiprocessing and pytest-xdist start their workers with a line of code that is not the user's.
    return file.startswith((_SCRIPTS, "<string>")) or bool(_INSTALLED.match(file))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
