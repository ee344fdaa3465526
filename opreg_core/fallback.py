"""Says, once, that something stands in for the vendor's code."""

from __future__ import annotations

import warnings

from opreg_core import settings
from opreg_core.errors import FallbackError, FallbackWarning

_reported: dict[tuple[str, str], object] = {}


def report_fallback(what: str, cause: str, cure: str, *, topic: str | None = None) -> None:
    """Warn once per topic and cause that `what` is happening; under `OPREG_STRICT`, raise every time."""
    if settings.is_strict():
        raise FallbackError(f"{settings.STRICT} forbids a fallback in which {what}: {cause}. {cure}")
    token = object()
    # setdefault is atomic, so of many threads only one warns.
    if _reported.setdefault((topic or what, cause), token) is token:
        warnings.warn(f"opreg: {what}: {cause}. {cure}", FallbackWarning, stacklevel=2)
