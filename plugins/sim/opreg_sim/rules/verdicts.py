"""The things that a rule can say of a call, so that all rules speak alike."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import NoReturn

from opreg_sim.errors import ChipWarning, FallbackWarning, LimitError, LimitWarning, SimulatorError
from opreg_sim.report import journal
from opreg_sim.report.callers import stack_level
from opreg_sim.state import current_chip

_ANYWAY = "To run it anyway, pass --no-limits to `opreg simulate`, or limits=False to opreg_sim.enable()."


def refuse(
    subject: str,
    problem: str,
    *,
    quote: str = "",
    cure: str = "",
    error: Callable[[str], Exception] = LimitError,
) -> None:
    """A documented rule is broken. Under `--report` this returns, and the caller goes on as without limits.

    subject: the op or function. problem, cure: whole sentences. quote: the vendor's error text.
    """
    if journal.is_open:
        journal.note_finding("refusal", subject, problem, quote, cure)
        return
    raise error(f"{_refusal(subject, problem, quote, cure)} {_ANYWAY}")


def forbid(
    subject: str,
    problem: str,
    *,
    quote: str = "",
    cure: str = "",
    error: Callable[[str], Exception] = SimulatorError,
) -> NoReturn:
    """Like `refuse`, for what the simulator cannot do either. A report lists it, but nothing lets it pass."""
    journal.note_finding("refusal", subject, problem, quote, cure)
    raise error(_refusal(subject, problem, quote, cure))


def doubt(subject: str, problem: str, *, quote: str = "", cure: str = "", verb: str = "refuse") -> None:
    """An inferred rule is broken, or the chip would silently do something else, which `verb` names."""
    if journal.is_open:
        journal.note_finding("warning", subject, f"The chip would probably {verb} it. {problem}", quote, cure)
        return
    detail = _detail(problem, quote, cure)
    _warn(f"{current_chip()} would probably {verb} this call of {subject}. {detail}", LimitWarning)


def remark(subject: str, problem: str, *, quote: str = "", cure: str = "", falls_back: bool = False) -> None:
    """The chip runs the call, and warns. Say it at each call: the warnings filter drops the repeats."""
    journal.note_finding("fallback" if falls_back else "warning", subject, problem, quote, cure)
    message = f"{current_chip()} warns about this call of {subject}. {_detail(problem, quote, cure)}"
    _warn(message, FallbackWarning if falls_back else ChipWarning)


def _refusal(subject: str, problem: str, quote: str, cure: str) -> str:
    return f"{current_chip()} would refuse this call of {subject}. {_detail(problem, quote, cure)}"


def _detail(problem: str, quote: str, cure: str) -> str:
    return " ".join(filter(None, [problem, quote and f'The vendor\'s message has "{quote}".', cure]))


def _warn(message: str, category: type[Warning]) -> None:
    """At the program's own line, so that each such line is warned about once."""
    warnings.warn(message, category, stacklevel=stack_level())
