"""Keeps built libraries in a folder that only this user can change. This module imports no torch."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opreg_cpu import compiling
from opreg_cpu.compiling import Unavailable

VARIABLE = "OPREG_CPU_CACHE"
CHOOSE_ANOTHER = f"Set {VARIABLE} to a folder of your own."

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    default = os.path.join(home if os.path.isabs(home) else "~/.cache", "opreg", "cpu")
    chosen = os.path.expanduser(os.environ.get(VARIABLE, "").strip() or default)
    if chosen.startswith("~"):
        raise Unavailable(f"there is no home folder for its cache {chosen}", CHOOSE_ANOTHER)
    return Path(chosen).absolute()


@contextmanager
def built_library() -> Iterator[Path]:
    """The library for this machine, built if need be. Its path holds only within the block."""
    compiler = compiling.command()
    name = f"kernels-{compiling.fingerprint(compiler)}.so"
    with _private(folder()) as inside:
        library = inside / name
        if not _is_sound(library):
            with _locked(inside / "lock"):
                if not _is_sound(library):
                    _build(library, compiler)
                if not _is_sound(library):
                    raise Unavailable(f"its cache {folder()} does not keep files private", CHOOSE_ANOTHER)
        yield library


@contextmanager
def _private(path: Path) -> Iterator[Path]:
    """The folder under a name that stays with it, so that nobody can swap it for another once it is checked."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not _is_ours_alone(status := os.fstat(descriptor)):
                cure = f"Remove it, or set {VARIABLE} to a folder of your own."
                got = f"owner {status.st_uid}, mode {stat.S_IMODE(status.st_mode):o}"
                raise Unavailable(f"others can write to its cache {path} ({got})", cure)
            yield Path(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unavailable(
            f"its cache {path} cannot be used ({error.strerror or error})", CHOOSE_ANOTHER
        ) from None


def _is_ours_alone(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_sound(library: Path) -> bool:
    """Loading a library that was cut short would kill the process, so each ends with its own digest."""
    try:
        status = library.lstat()
    except FileNotFoundError:
        return False
    content = library.read_bytes() if stat.S_ISREG(status.st_mode) and _is_ours_alone(status) else b""
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """One process builds while the others wait. The kernel frees the lock of one that is killed."""
    import fcntl

    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _build(library: Path, compiler: list[str]) -> None:
    # The compiler writes elsewhere, because it may outlive a killed process and its lock.
    with tempfile.TemporaryDirectory(prefix="opreg-cpu-") as scratch:
        compiling.compile_to(built := Path(scratch, library.name), compiler)
        content = built.read_bytes()
    partial = library.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    partial.touch(0o644, exist_ok=False)
    partial.write_bytes(content + hashlib.sha256(content).digest())
    partial.replace(library)
