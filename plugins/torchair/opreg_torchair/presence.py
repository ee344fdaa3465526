"""Whether the installed torch_npu has Inductor overrides of its own."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from opreg_ascend.vendors import is_simulated


def vendor_brings_no_overrides() -> bool:
    """torch_npu adds its Inductor overrides late, and only to a free slot, so its files have to tell."""
    spec = None if is_simulated() else find_spec("torch_npu")
    folders = (spec and spec.submodule_search_locations) or ()
    return not any(Path(folder, "_inductor").is_dir() for folder in folders)
