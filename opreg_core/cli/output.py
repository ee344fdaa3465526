"""How every subcommand prints, a plugin's too.

Text is never read as markup, and its control characters are shown as escapes. On a terminal, lines
wrap under their own indent. In a pipe they stay whole and unstyled, so that `grep` finds them.
"""

from __future__ import annotations

import atexit
import dataclasses
import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import click

from opreg_core._internal.registry import default_registry
from opreg_core.doctor.redaction import hide_secrets

if TYPE_CHECKING:
    from rich.console import Console

# Plain text, or text and its rich style.
Span: TypeAlias = str | tuple[str, str]

GOOD, BAD, NOTICE, HEADING, QUIET = "green", "bold red", "yellow", "bold", "dim"

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The key in click's context of the JSON texts that wait for stdout.
_JSON = "opreg.json"
_PIPE_WIDTH = 80
_GAP = "  "
# A table's last column gets a line of its own rather than less room than this.
_NARROWEST = 24


@contextmanager
def sturdy_streams() -> Iterator[None]:
    """Text that a stream cannot encode becomes escapes, and what goes to a closed stream is dropped."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except SystemExit as end:
        # The failure has been reported. Python would try what is left again as it exits, and complain.
        if end.code:
            _drop_unwritten()
        raise


def _drop_unwritten() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def json_option(command: Callable[..., object]) -> Callable[..., object]:
    """Add `--json`, which the command receives as `as_json`. Only `print_json` then reaches stdout."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @functools.wraps(command)
    def run(*args: Any, as_json: bool, **kwargs: Any) -> object:
        if not as_json:
            return command(*args, as_json=False, **kwargs)
        held = click.get_current_context().meta[_JSON] = []
        try:
            with _stdout_to_stderr():
                return command(*args, as_json=True, **kwargs)
        finally:
            click.get_current_context().meta[_JSON] = None
            for text in held:
                click.echo(text)

    return run


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What plugins and kernels print would spoil the JSON: from Python, from native code, or at exit."""
    if sys.stdout is not sys.__stdout__:
        with redirect_stdout(sys.stderr):
            yield
        return
    import ctypes

    def point_stdout_at(descriptor: int) -> None:
        with suppress(OSError, TypeError):
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
        os.dup2(descriptor, 1)

    original = os.dup(1)
    point_stdout_at(2)
    try:
        yield
    finally:
        point_stdout_at(original)
        os.close(original)
        # The last exit handler to be registered runs first.
        atexit.register(point_stdout_at, 2)


def print_json(data: object) -> None:
    """Dataclasses become objects, and whatever else JSON lacks becomes its text."""
    import json

    def plain(value: Any) -> object:
        return dataclasses.asdict(value) if dataclasses.is_dataclass(type(value)) else str(value)

    text, held = json.dumps(data, indent=2, default=plain), click.get_current_context().meta.get(_JSON)
    if held is None:
        click.echo(text)
    else:
        held.append(text)


def console(*, stderr: bool = False) -> Console:
    """A rich console that takes strings literally."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def width() -> int:
    """The columns to fill: the terminal's, or 80 in a pipe."""
    return console().width if sys.stdout.isatty() else _PIPE_WIDTH


def say(*spans: Span, indent: int = 0, hang: int = 0, wrap: bool = True, stderr: bool = False) -> None:
    """Print one paragraph. Lines after its first go `hang` further in. Give a command to copy `wrap=False`."""
    parts = [(printable(_text(span)), "" if isinstance(span, str) else span[1]) for span in spans]
    stream = sys.stderr if stderr else sys.stdout
    if not stream.isatty():
        first, *rest = "".join(text for text, _ in parts).split("\n")
        lines = [" " * indent + first, *(" " * (indent + hang) + line for line in rest)]
        click.echo("\n".join(line.rstrip() for line in lines), file=stream)
        return

    from rich.text import Text

    screen, margin = console(stderr=stderr), indent
    for rest_of_line in Text.assemble(*parts).split(allow_blank=True):
        while True:
            room = max(screen.width - margin, _NARROWEST)
            end = _break_point(rest_of_line.plain, room) if wrap else len(rest_of_line)
            line, remainder = rest_of_line[:end], rest_of_line.plain[end:].lstrip(" ")
            line.rstrip()
            screen.print(Text(" " * margin if line else "") + line, soft_wrap=True)
            margin = indent + hang
            if not remainder:
                break
            rest_of_line = rest_of_line[len(rest_of_line) - len(remainder) :]


def table(rows: Iterable[Sequence[Span]], *, header: Sequence[str] = (), indent: int = 0) -> None:
    """Print aligned columns. Only the last one wraps, so names stay whole."""
    lines = [[(title, HEADING) for title in header], *rows] if header else list(rows)
    widths = [max(len(printable(_text(cell))) for cell in column) for column in zip(*lines, strict=True)][:-1]
    start = sum(widths) + len(_GAP) * len(widths)
    cramped = sys.stdout.isatty() and width() - indent - start < _NARROWEST
    for *cells, last in lines:
        spans: list[Span] = []
        for cell, room in zip(cells, widths, strict=True):
            spans += [cell, " " * (room - len(printable(_text(cell)))) + _GAP]
        if cramped and _text(last) and indent + start + len(_text(last)) > width():
            say(*spans, indent=indent, wrap=False)
            say(last, indent=indent + 4)
        else:
            say(*spans, last, indent=indent, hang=start)


def warn(message: str) -> None:
    say(("Warning: ", NOTICE), hide_secrets(message), hang=2, stderr=True)


def fail(message: str) -> NoReturn:
    """End the command with status 1. Raising an `OpregError` has the same effect."""
    message = hide_secrets(message)
    if _JSON in click.get_current_context().meta:
        # The error may be that stdout cannot be written.
        with suppress(OSError):
            print_json({"error": message})
    say(("Error: ", BAD), message, hang=2, stderr=True)
    raise click.exceptions.Exit(1)


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def absent_plugins_hint() -> str:
    """A sentence, with a leading space, on the plugins that might have had what is missing; or nothing."""
    plugins = default_registry.load().plugins
    absent = [f"{plugin.name} ({plugin.state})" for plugin in plugins if plugin.state != "loaded"]
    return f" These plugins are not loaded: {', '.join(absent)}; see `opreg plugins`." if absent else ""


def _text(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def _break_point(line: str, room: int) -> int:
    """Where a line ends: at the last space that fits, or after a word too long to fit, which stays whole."""
    if len(line) <= room:
        return len(line)
    start = len(line) - len(line.lstrip(" "))
    spaces = line.rfind(" ", start, room + 1), line.find(" ", max(start, room))
    return next((place for place in spaces if place > 0), len(line))
