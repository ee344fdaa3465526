"""Stands between torch, which leaves defaults out of a call, and a family's function, which gets everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from opreg_core._internal.binding._torch import schema_defaults
from opreg_core.authoring.checks import described
from opreg_core.errors import ArgumentError, PluginError
from opreg_core.schema import parse, python_name
from opreg_core.targets import Target, resolve


def adapt(target: Target, text: str, refused: Sequence[str], bundled: bool) -> Callable[..., Any]:
    """The adapter is compiled from source, because Python binds arguments far sooner than a loop can."""
    schema, defaults = parse(text), schema_defaults(text)
    if unknown := [name for name in refused if name not in defaults]:
        raise PluginError(f"{schema.name} cannot refuse {unknown[0]!r}, which is no argument with a default")

    def refuse(name: str, value: object) -> None:
        default = defaults[name]
        # An empty list is how many callers say that they have none.
        if hasattr(value, "dtype") or value not in (default, [] if default is None else default):
            expected = f"be {default!r}, since the portable kernel does not implement it"
            raise ArgumentError(name, expected, described(value))

    names = {slot.name: python_name(slot.name) for slot in schema.arguments}
    header = [names[name] + (f"=_defaults[{name!r}]" if name in defaults else "") for name in names]
    if (positional := sum(not slot.keyword_only for slot in schema.arguments)) < len(header):
        header.insert(positional, "*")
    kept = [slot for slot in schema.arguments if slot.name not in refused]
    passed = ", ".join(
        f"{names[slot.name]}=" * (bundled or slot.keyword_only) + names[slot.name] for slot in kept
    )
    lines = [
        f"def adapter({', '.join(header)}):",
        *(
            f"    if {names[name]} is not _defaults[{name!r}]: _refuse({name!r}, {names[name]})"
            for name in refused
        ),
        f"    return _function(_Bundle({passed}))" if bundled else f"    return _function({passed})",
    ]
    scope: dict[str, Any] = {
        "_defaults": defaults,
        "_refuse": refuse,
        "_Bundle": SimpleNamespace,
        "_function": resolve(target),
    }
    exec(compile("\n".join(lines), f"<{schema.name}>", "exec"), scope)
    adapter: Callable[..., Any] = scope["adapter"]
    return adapter
