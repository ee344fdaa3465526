"""The vendor's controls for its just-in-time compiler. They need neither its package nor an NPU."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

_ROOT_WITHOUT_HOME = "/tmp/catlass_jit"


def enable_mssanitizer() -> None:
    """Have kernels compiled with the memory sanitizer from now on.

    Kernels that are cached already stay as they are: call `clear_jit_cache()` to rebuild them.
    """
    os.environ["MS_SANITIZE_MEMORY"] = "1"


def clear_jit_cache() -> None:
    """Remove the compiled kernels under `CATLASS_JIT_CACHE_DIR` and both default cache folders.

    Only files like `<root>/<version>/<sha256>.so` go, and the version folders that this leaves empty.
    Errors are ignored.
    """
    home = os.environ.get("HOME")
    roots = (
        os.environ.get("CATLASS_JIT_CACHE_DIR"),
        home and f"{home}/.cache/catlass/jit_cache",
        _ROOT_WITHOUT_HOME,
    )
    for root in filter(None, roots):
        for version in _entries(Path(root)):
            kernels = [path for path in _entries(version) if re.fullmatch(r"[0-9a-f]{64}\.so", path.name)]
            for kernel in kernels:
                with suppress(OSError):
                    kernel.unlink()
            if kernels:
                with suppress(OSError):
                    version.rmdir()


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, without links, which lead out of the cache."""
    try:
        return [path for path in folder.iterdir() if not path.is_symlink()]
    except OSError:
        return []
