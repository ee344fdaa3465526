"""Makes text safe to print and to paste into a bug report: no secrets, no terminal codes."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private)-?key|token(?![a-z])|authorization"
    r"|[_-](key|pwd|pass|pat|ak|sk|dsn)$|(^|[_-])(auth|cookie|signature)$",
    re.IGNORECASE,
)
_NAME_AND_SIGN = re.compile(r"""(?<![\w-])['"]?([\w-]+)['"]?(?:[ \t]*=[ \t]*|:[ \t]+|:(?=['"]))""")
_VALUE = re.compile(r"""b?"(?:\\.|[^"\\])*"|b?'(?:\\.|[^'\\])*'|(?:(?:Bearer|Basic|token) +)?[^\s&]+""")
_SECRET_SHAPES = re.compile(
    r"(?<=://)[^/\s]+(?=@)"
    r"|\bBearer +[\w.~+/=-]{8,}"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[abp]-)[\w-]{20,}"
    r"|\bA[KS]IA[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]+\.[\w-]+\.[\w-]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z)"
)
_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
# A variable such as USE_TOKEN=true holds a switch, and hiding its value everywhere would garble the report.
_SWITCH = re.compile(r".{0,3}|true|false|none|auto", re.IGNORECASE)


def looks_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not name.endswith(("Error", "Exception"))


def redact(text: str) -> str:
    """Call this before cutting text short, since half a secret is not recognised."""
    text = _hide_assignments(hide_secrets(_TERMINAL_CODES.sub("", text)))
    return text.encode(errors="backslashreplace").decode()


def hide_secrets(text: str) -> str:
    """Only what is secret by its value, since an op's name such as `quant_per_token` looks like a secret's."""
    for value in _secret_values():
        whole_word = rf"(?<!\w){re.escape(value)}(?!\w)"
        text = re.sub(re.escape(value) if len(value) >= 8 else whole_word, HIDDEN, text, flags=re.IGNORECASE)
    return _SECRET_SHAPES.sub(HIDDEN, text)


def _secret_values() -> list[str]:
    """Each secret variable's value as errors may spell it, the longest first."""
    spellings = {
        spelling.strip()
        for name, value in os.environ.items()
        if looks_secret(name)
        for spelling in (value, repr(value)[1:-1], quote(os.fsencode(value), safe=""), *value.splitlines())
    }
    return sorted((value for value in spellings if not _SWITCH.fullmatch(value)), key=len, reverse=True)


def _hide_assignments(text: str) -> str:
    kept, position = [], 0
    for name in _NAME_AND_SIGN.finditer(text):
        if name.start() >= position and looks_secret(name[1]) and (value := _VALUE.match(text, name.end())):
            kept += [text[position : name.start()], HIDDEN]
            position = value.end()
    return "".join(kept) + text[position:]
