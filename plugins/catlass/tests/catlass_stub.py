"""Builds a stub of the vendor's package, and sets up the processes that use it."""

import hashlib
import os
import shutil
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

SOURCES = Path(__file__).parent / "stub_vendor"
CACHE = Path(__file__).parents[3] / ".cache" / "catlass-stub"


def compiled_library():
    import torch

    source = SOURCES / "catlass_ops.cpp"
    key = hashlib.sha256(source.read_bytes() + torch.__version__.encode()).hexdigest()[:16]
    library = CACHE / f"{key}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        home, partial = Path(torch.__file__).parent, library.with_suffix(f".{os.getpid()}")
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
        command = ["g++", "-std=c++20", "-shared", "-fPIC", "-w", abi, f"-I{home}/include", source]
        subprocess.run([*command, f"-L{home}/lib", "-lc10", "-ltorch_cpu", "-o", partial], check=True)
        partial.replace(library)
    return library


def install(folder):
    """Lay the package out in `folder` as the vendor does, and return its own folder."""
    package = folder / "torch_catlass"
    (package / "lib" / "jit").mkdir(parents=True)
    shutil.copy(SOURCES / "catlass_package.py", package / "__init__.py")
    shutil.copy(compiled_library(), package / "lib" / "libcatlass_torch.so")
    return package


def bare_npu(chip="Ascend910B4"):
    """The simulator's device and torch_npu, without its kernels and its stand-in for torch_catlass."""
    import opreg_sim
    from opreg_sim.standins import operators

    builder = operators.builder
    operators.builder = lambda name, *rest: None if name.startswith("torch_catlass") else builder(name, *rest)
    with mock.patch("opreg_sim.provider.install"):
        opreg_sim.enable(chip)


@contextmanager
def expecting(vendor_calls, warning=None):
    """So many of the stub's kernels run, with no warning or with one fallback that has that text."""

    def calls():
        counter = getattr(sys.modules.get("torch_catlass"), "calls", None)
        return 0 if counter is None else counter.value

    from opreg_core.errors import OpregWarning

    before = calls()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OpregWarning)
        yield
    messages = [str(one.message) for one in caught if issubclass(one.category, OpregWarning)]
    assert calls() - before == vendor_calls, calls() - before
    assert len(messages) == bool(warning), messages
    assert all(warning in message for message in messages), messages
