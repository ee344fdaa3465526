"""Compiles the C sources for this machine. This module imports no torch."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).with_name("c")
CPU_INFO = Path("/proc/cpuinfo")

# These follow the flags in CC, where -ffast-math would break the kernels' exponential and their NaN tests.
_FLAGS = ["-O2", "-std=gnu11", "-fno-fast-math", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
_AVX2 = ["avx2", "fma", "f16c"]
_AVX512 = [*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"]
_GET_A_COMPILER = "Install GCC or clang, or name one in CC."


class Unavailable(Exception):
    """Why there is no library, and what would help."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure


def cpu_fact(name: str) -> str:
    """What Linux says of the first processor under a name such as "flags"."""
    with CPU_INFO.open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def instruction_sets() -> list[str]:
    """The extensions to build for. Like torch's own kernels, they obey ATEN_CPU_CAPABILITY."""
    machine = platform.machine()
    if sys.platform != "linux" or machine not in ("x86_64", "aarch64"):
        raise Unavailable(f"its kernels are for Linux on x86_64 or aarch64, not {sys.platform} on {machine}")
    if machine == "aarch64":
        return []
    cap = os.environ.get("ATEN_CPU_CAPABILITY")
    if cap == "default":
        raise Unavailable("ATEN_CPU_CAPABILITY=default forbids AVX2", "Run: unset ATEN_CPU_CAPABILITY")
    present = set(cpu_fact("flags").split())
    if missing := [name for name in _AVX2 if name not in present]:
        raise Unavailable(f"this CPU lacks {', '.join(missing)}")
    return _AVX512 if cap != "avx2" and present.issuperset(_AVX512) else _AVX2


def command() -> list[str]:
    flags = [*_FLAGS, *(f"-m{name}" for name in instruction_sets())]
    try:
        return [*(shlex.split(os.environ.get("CC", "")) or ["cc"]), *flags]
    except ValueError as error:
        raise Unavailable(f"CC is no command: {error}", _GET_A_COMPILER) from None


def fingerprint(compiler: list[str]) -> str:
    """Covers all that makes a library unfit for another machine. It needs no compiler, so a cached one loads."""
    digest = hashlib.sha256(repr((compiler, platform.machine(), platform.libc_ver())).encode())
    for path in sorted(SOURCES.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def compile_to(path: Path, compiler: list[str]) -> None:
    arguments = [*compiler, str(SOURCES / "library.c"), "-o", str(path), "-lm"]
    try:
        run = subprocess.run(
            arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Unavailable(
            f"the C compiler {compiler[0]} cannot be run ({error.strerror})", _GET_A_COMPILER
        ) from None
    if run.returncode or not path.exists():
        lines = run.stderr.strip().splitlines() or [f"exit status {run.returncode}, and no library"]
        complaint = next((line for line in lines if "error" in line), lines[-1])
        raise Unavailable(f"{compiler[0]} failed to build its kernels ({complaint})", _GET_A_COMPILER)
