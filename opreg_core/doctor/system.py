"""Reads what is installed, without importing it. Nothing here raises on a missing or damaged file."""

from __future__ import annotations

import codecs
import glob
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import importlib_metadata
from packaging.requirements import Requirement

from opreg_core.doctor.processes import run_in_child

UNREADABLE = "cannot be read by this user"

_LONGEST_FILE = 1 << 20
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def installed_version(distribution: str) -> str | None:
    with suppress(Exception):
        return importlib_metadata.version(distribution) or None
    return None


def package_folder(module: str) -> Path | None:
    """Where a top-level module would be imported from. A leftover folder with no code does not count."""
    with suppress(Exception):
        spec = find_spec(module)
        return Path(spec.origin).parent if spec and spec.origin else None
    return None


def unmet_requirements(distribution: str) -> list[str]:
    """What a distribution requires and does not have, as pip spells it."""
    unmet = []
    with suppress(Exception):
        for need in map(Requirement, importlib_metadata.requires(distribution) or ()):
            if need.marker is None or need.marker.evaluate({"extra": ""}):
                version = installed_version(need.name)
                if version is None or not need.specifier.contains(version, prereleases=True):
                    unmet.append(f"{need.name}{need.specifier}")
    return unmet


def pip_line(verb: str, *arguments: str) -> str:
    """The command that changes the packages of this very Python."""
    if package_folder("pip") is None and shutil.which("uv"):
        return shlex.join(["uv", "pip", verb, "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", verb, *arguments])


def loader_path() -> list[Path]:
    return [Path(entry) for entry in re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", "")) if entry]


def has_library(name: str) -> bool:
    """Whether the loader finds a shared library, on LD_LIBRARY_PATH or in the system's own folders."""
    if first_file(folder / name for folder in loader_path()):
        return True
    failure = run_in_child("opreg_core.doctor.inside:open_library", name).failure
    return f" {name}: cannot open shared object file" not in (failure or "")


def first_file(paths: Iterable[Path]) -> Path | None:
    return next(filter(os.path.isfile, paths), None)


def matching(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, this passes over folders that cannot be read."""
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]


def obstacle(path: Path) -> str | None:
    """Why a file or folder cannot be read, as words that follow its name; None if it can."""
    try:
        os.stat(path)
    except PermissionError:
        return UNREADABLE
    except OSError:
        for step in (path, *path.parents):
            if os.path.islink(step) and not os.path.exists(step):
                link = "is a link" if step == path else f"lies behind {step}, a link"
                return f"{link} to {os.readlink(step)}, which does not exist"
        return "does not exist"
    return None if os.access(path, os.R_OK) else UNREADABLE


def read_setting(path: Path, key: str) -> str | None:
    """The value in a file's first `key=value` line, whatever its encoding, line ends, case and quoting."""
    try:
        # Opening a pipe would block.
        if not os.path.isfile(path):
            return None
        with path.open("rb") as file:
            data = file.read(_LONGEST_FILE)
    except OSError:
        return None
    encoding = next((name for mark, name in _ENCODINGS if data.startswith(mark)), "utf-8-sig")
    # Without a byte order mark, UTF-16 reads as ASCII with NULs between.
    for line in data.decode(encoding, errors="replace").replace("\0", "").splitlines():
        name, _, value = line.partition("=")
        if name.strip().lower() == key.lower() and (value := value.partition("#")[0].strip().strip("\"'")):
            return value.strip()
    return None
