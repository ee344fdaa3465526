"""The real torch_npu wheel with no device: link stubs stand in for CANN and NNAL."""

import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

VERSION = "2.13.0"
WHEEL = Path(__file__).parents[2] / ".cache" / f"torch-npu-{VERSION}"

_VENDOR_SYMBOL = re.compile(r"acl|rt[A-Z]|Msprof|Hccl|_ZN3atb")
_NO_DEVICE = ("aclInit", "aclrtGetDeviceCount", "aclrtGetDevice", "aclrtSetDevice")
_CANN_LIBRARIES = ("hccl", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel")


def require_wheel():
    """The folder that holds the wheel's files. Skips, with the reason, where it cannot be used."""
    import torch

    if sys.platform != "linux" or not (shutil.which("gcc") and shutil.which("nm")):
        pytest.skip(f"link stubs need Linux, gcc and nm; this is {platform.platform()}")
    if torch.__version__.partition("+")[0] != VERSION or torch.version.cuda:
        pytest.skip(
            f"torch-npu {VERSION} needs the CPU build of torch {VERSION}; this is {torch.__version__}"
        )
    if not list(WHEEL.glob(f"torch_npu/_C.{sys.implementation.cache_tag}-*.so")):
        pytest.skip(f"no torch-npu {VERSION} for this Python is unpacked in .cache; `make test` fetches it")
    return WHEEL


def undefined_symbols(libraries):
    listing = subprocess.run(["nm", "-D", "-u", *libraries], capture_output=True, text=True, check=True)
    return {line.split()[-1].partition("@")[0] for line in listing.stdout.splitlines() if " U " in line}


def build_stub(folder, name, symbols=()):
    """Compile lib<name>.so, in which each symbol is a function that reports success or "no device"."""
    source = "".join(
        f"int {symbol}(void) {{ return {507008 if symbol in _NO_DEVICE else 0}; }}\n" for symbol in symbols
    )
    command = ["gcc", "-shared", "-fPIC", "-w", "-x", "c", "-", "-o", folder / f"lib{name}.so"]
    subprocess.run(command, input=source, text=True, check=True)


@dataclass(frozen=True)
class Install:
    """Pass `env` to `run_python`. `stubs` is the folder of libraries, for tests that add their own."""

    wheel: Path
    stubs: Path

    @property
    def env(self):
        return {
            "PYTHONPATH": self.wheel,
            "LD_LIBRARY_PATH": self.stubs,
            "TORCH_DEVICE_BACKEND_AUTOLOAD": None,
        }

    @property
    def env_without_autoload(self):
        return self.env | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


def make_install(folder, missing=None):
    """`missing` is None for a whole install, or "cann", "nnal" or "symbol" for a broken one."""
    wheel = require_wheel()
    if missing != "cann":
        package = wheel / "torch_npu"
        wanted = undefined_symbols([*package.glob("lib/*.so"), *package.glob("_C*.so")])
        symbols = sorted(filter(_VENDOR_SYMBOL.match, wanted))
        if missing == "symbol":
            symbols.remove(next(symbol for symbol in symbols if symbol.startswith("_ZN3atb")))
        build_stub(folder, "ascendcl", symbols)
        for name in _CANN_LIBRARIES + (() if missing == "nnal" else ("atb",)):
            build_stub(folder, name)
    return Install(wheel, folder)
