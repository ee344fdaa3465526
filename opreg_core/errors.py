"""Every error and warning that opreg raises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator


class OpregError(RuntimeError):
    """The base of all of opreg's errors."""


class PluginError(OpregError):
    """A plugin could not be registered, or one of its targets could not be imported."""


class LoadError(OpregError, ImportError):
    """torch or a vendor's package cannot be imported."""


class UnknownOpError(OpregError):
    """No loaded plugin declares an op of that name."""


class MissingOpError(PluginError, AttributeError):
    """`torch.ops` lacks an op because its plugin failed. `hasattr` still answers False."""


class NoKernelError(OpregError):
    """No provider can run this call."""


class NoBackwardError(OpregError):
    """A gradient was asked of an op that declares no backward."""


class FallbackError(OpregError):
    """A stand-in for the vendor's code was about to run, and `OPREG_STRICT` forbids that."""


class ArgumentError(OpregError, ValueError):
    """A call has a bad argument: "<op>: <argument> must <expected>, got <got>".

    Kernels and metas leave `op` out. It is filled in as the error leaves the op, so that one
    check can serve a whole family.
    """

    def __init__(self, argument: str, expected: str, got: object, op: str | None = None) -> None:
        super().__init__(argument, expected, str(got))
        self.argument = argument
        self.expected = expected
        self.got = str(got)
        self.op = op

    def __str__(self) -> str:
        prefix = f"{self.op}: " if self.op else ""
        return f"{prefix}{self.argument} must {self.expected}, got {self.got}"

    def __repr__(self) -> str:
        # Dynamo quotes the repr of an error that a meta function raises.
        return f"{type(self).__name__}({str(self)!r})"


class OpregWarning(UserWarning):
    """The base of all of opreg's warnings."""


class FallbackWarning(OpregWarning):
    """A stand-in for the vendor's code is running on the vendor's device."""


def error_chain(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and then its causes, outermost first."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)


def chain_text(error: BaseException) -> str:
    """The text of an error and of its causes, since loaders keep the useful part in a cause."""
    text = ""
    for link in error_chain(error):
        message = _message(link)
        if not text or message not in text:
            text += f"{' <- ' if text else ''}{type(link).__name__}: {message}"
    return text


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:
        return "(its message cannot be shown)"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest known names; or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(name, sorted(known), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(close)}?" if close else ""
