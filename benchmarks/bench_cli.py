"""How long `opreg list` takes, from the start of its process to the end, against `import torch`."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from harness import Figure, time_ratio


def python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def measure() -> Iterator[Figure]:
    listing, import_torch = (
        partial(python, "-m", "opreg_core.cli", "list"),
        partial(python, "-c", "import torch"),
    )
    yield time_ratio("opreg list / import torch", listing, import_torch, at_most=0.2, rounds=3)
