"""The usual kinds of `Limit`. `names` are argument names with spaces between; `where` goes to `Limit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opreg_core.declarations import Limit
from opreg_core.dtypes import dtype_name

HALF = ("float16", "bfloat16")
FLOAT = ("float32", *HALF)


def typed(
    names: str, *dtypes: str, when: tuple[str, Callable[[Any], object]] | None = None, **where: Any
) -> Limit:
    """The named tensors or dtypes, where given, share one of `dtypes`.

    `when` is a condition, in words and as a test.
    """
    arguments = names.split()

    def holds(call: Any) -> bool:
        allowed = dtypes
        for value in _given(call, arguments):
            found = dtype_name(value)
            if found not in allowed:
                return when is not None and not when[1](call)
            allowed = (found,)
        return True

    alike = " (the same for all)" if len(dtypes) > 1 and len(arguments) > 1 else ""
    text = f"{_listed(arguments, 'and')} must be {_listed(dtypes, 'or')}{alike}"
    return Limit(text if when is None else f"{when[0]}, {text}", holds, **where)


def ranked(names: str, *ranks: int, **where: Any) -> Limit:
    wanted = _listed([f"{rank}-D" for rank in ranks], "or")
    return each(names, f"be {wanted}", lambda tensor: tensor.dim() in ranks, **where)


def contiguous(names: str, **where: Any) -> Limit:
    return each(names, "be contiguous", lambda tensor: tensor.is_contiguous(), **where)


def on_host(names: str, **where: Any) -> Limit:
    return each(names, "be on the CPU", lambda tensor: tensor.is_cpu, **where)


def unset(names: str, **where: Any) -> Limit:
    """The named flags are False, and the named optional arguments None."""
    return each(names, "be unset", lambda value: value is False, **where)


def each(names: str, demand: str, test: Callable[[Any], object], **where: Any) -> Limit:
    """Every named argument that is given passes `test`. `demand` follows "must"."""
    arguments = names.split()
    text = f"{_listed(arguments, 'and')} must {demand}"
    return Limit(text, lambda call: all(map(test, _given(call, arguments))), **where)


def _given(call: Any, names: Sequence[str]) -> list[Any]:
    """The values that are not None. A list of tensors counts as its items."""
    found = []
    for name in names:
        value = getattr(call, name)
        if isinstance(value, list) and all(hasattr(item, "dtype") for item in value):
            found += value
        elif value is not None:
            found.append(value)
    return found


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]
