"""Loads the native library at first use, or says why it cannot. This module imports no torch."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_float, c_int, c_void_p
from functools import cache
from pathlib import Path

from opreg_core import Finding
from opreg_cpu.cache import CHOOSE_ANOTHER, built_library, folder
from opreg_cpu.compiling import Unavailable, instruction_sets

# After the layouts and the thread count, each function takes these scalars and so many addresses.
_FUNCTIONS: dict[str, tuple[list[type], int]] = {
    "decode": ([c_float, c_bool], 6),
    "thin_matmul": ([], 3),
    "dequantise": ([], 4),
    "rotary": ([c_bool], 4),
    "store_tokens": ([c_int], 5),
    "rms_norm": ([c_float, c_float], 6),
}


def _opened(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        why = str(error).removeprefix(f"{path}: ")
        raise Unavailable(f"{folder() / path.name} cannot be loaded ({why})", CHOOSE_ANOTHER) from None


@cache
def _attempt() -> ctypes.CDLL | Unavailable:
    try:
        with built_library() as path:
            library = _opened(path)
    except Unavailable as why:
        return why.with_traceback(None)
    except OSError as error:
        return Unavailable(f"its kernels cannot be built ({error})")
    for name, (scalars, addresses) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.argtypes, function.restype = [c_void_p, c_int, *scalars, *[c_void_p] * addresses], c_bool
    library.has_threads.restype = c_bool
    return library


def load() -> ctypes.CDLL:
    if isinstance(found := _attempt(), Unavailable):
        raise found
    return found


def obstacle() -> str | None:
    found = _attempt()
    return f"{found.cause}. {found.cure}".removesuffix(". ") if isinstance(found, Unavailable) else None


def check() -> Iterator[Finding]:
    if isinstance(found := _attempt(), Unavailable):
        text = (
            f"The provider cpu steps aside, because {found.cause}. The slower portable kernels run instead."
        )
        yield Finding("warning" if found.cure else "info", text, found.cure)
    else:
        extensions = ", ".join(instruction_sets()) or "neon"
        yield Finding("ok", f"The provider cpu is built in {folder()}, for {extensions}.")
