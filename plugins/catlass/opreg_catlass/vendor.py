"""The vendor's package, `torch_catlass`: how it is loaded, and what its failures mean."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from opreg_ascend import chips
from opreg_ascend.vendors import import_torch_npu
from opreg_core import Cure, Limit, OpregError, Vendor, services

MODULE = "torch_catlass"
PROVIDER = "vendor"
VERSION_ATTRIBUTES = ("__catlass_version__", "__catlass_tag__", "__catlass_commit__")
BUILT_FOR = {
    arch: Limit(
        f"the chip has architecture {arch} (Ascend {' and '.join(one.name for one in series)})",
        unless_on=chips.architecture_globs(arch),
    )
    for arch, series in chips.ARCHITECTURES.items()
}

_BUILD = "Build torch-catlass from the CATLASS sources, for this chip, CANN and torch, and install it."

VENDOR = Vendor(
    "catlass",
    module=MODULE,
    load=f"{__name__}:load",
    device="npu",
    provider=PROVIDER,
    cure=_BUILD,
    mirror="opreg_catlass",
    guard="opreg_catlass.guard:guard",
)

CURES = (
    Cure(
        r"CATLASS needs torch_npu",
        "torch_catlass cannot load without a working torch_npu",
        "Install the torch-npu release that matches torch; `opreg doctor` prints the line.",
    ),
    Cure(
        r"CATLASS found no NPU",
        "torch_catlass cannot load without a visible NPU",
        "Check the driver with `npu-smi info`, and ASCEND_RT_VISIBLE_DEVICES.",
    ),
    Cure(
        r"CATLASS does not support the chip",
        "torch_catlass has no kernels for this chip",
        "Use an Ascend 910B, 910_93 or 950, or accept the portable kernels with OPREG_PREFER=portable.",
    ),
    Cure(
        r"libcatlass\w*\.so: (cannot open|invalid ELF|file too short)|torch_catlass has no kernel libraries",
        "a library of torch_catlass is missing or damaged",
        _BUILD,
    ),
    Cure(
        r"libcatlass\w*\.so: undefined symbol: _ZN?K?(5torch|3c10|2at)",
        "torch_catlass was built for another torch",
        _BUILD,
    ),
)


def load() -> None:
    """Import the vendor's package, which loads its libraries and defines its ops."""
    try:
        if threading.current_thread() is threading.main_thread():
            _import_quietly()
        else:
            _on_lasting_thread(_import_quietly)
    except (ImportError, RuntimeError) as error:
        # The vendor's wording is not fixed, so look for the usual causes here.
        if cause := _cause_of(error):
            raise OpregError(cause) from error
        raise


def get_npu_arch() -> int:
    """The current NPU's architecture: 2201 (Ascend 910B and 910_93) or 3510 (Ascend 950).

    Raises a `RuntimeError` for any other chip, and where there is no NPU.
    """
    try:
        npu = import_torch_npu().npu
    except (ImportError, OSError) as error:
        raise OpregError(
            f"CATLASS needs torch_npu to find an NPU, but it cannot be imported: {error}"
        ) from error
    if npu.device_count() <= 0:
        raise OpregError("CATLASS found no NPU: torch_npu reports no device")
    chip = chips.current_chip()
    if (arch := chips.architecture_of(chip)) is None:
        raise OpregError(f"CATLASS does not support the chip {chip!r}, only Ascend 910B, 910_93 and 950")
    return arch


def has_kernels() -> bool:
    """Whether the vendor's library is loaded. A simulator's stand-in for its package comes from no file."""
    if not services.vendor_is_loaded(VENDOR.namespace):
        return False
    return MODULE not in sys.modules or vars(sys.modules[MODULE]).get("__file__") is not None


def version_attribute(name: str) -> str | None:
    # A stand-in forwards to this package, so it must not be asked through getattr.
    return vars(sys.modules[MODULE]).get(name) if has_kernels() and MODULE in sys.modules else None


def _cause_of(error: Exception) -> str | None:
    if isinstance(error, ImportError) and error.name != "torch_npu":
        return None
    try:
        arch = str(get_npu_arch())
    except OpregError as cause:
        return str(cause)
    spec = find_spec(MODULE)
    folders = [Path(folder, "lib") for folder in (spec and spec.submodule_search_locations) or ()]
    if not any((folder / name).is_dir() for folder in folders for name in ("jit", arch)):
        return f"{MODULE} has no kernel libraries in lib/jit or lib/{arch}"
    return None


def _on_lasting_thread(action: Callable[[], None]) -> None:
    """The library's ops are thread-local objects, which the end of the loading thread would destroy."""
    outcome: SimpleQueue[BaseException | None] = SimpleQueue()

    def run() -> None:
        try:
            action()
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)
        # Even a failed import may have got as far as defining the ops.
        threading.Event().wait()

    threading.Thread(target=run, name="opreg-catlass-library", daemon=True).start()
    if (error := outcome.get()) is not None:
        raise error


def _import_quietly() -> None:
    with _muted():
        import_module(MODULE)


class _Muted:
    """A stream that drops what one thread writes. Whoever keeps a reference can still write later."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> Any:
        return len(text) if threading.get_ident() == self.thread else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def _muted() -> Iterator[None]:
    if sys.stdout is None:
        yield
        return
    muted = sys.stdout = _Muted(sys.stdout)
    try:
        yield
    finally:
        muted.thread = None
        if sys.stdout is muted:
            sys.stdout = muted.stream
