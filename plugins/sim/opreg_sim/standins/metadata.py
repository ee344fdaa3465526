"""The distribution `torch_npu`. Libraries that find it call its ops unasked, so it needs those ops."""

from __future__ import annotations

import re
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

import torch

VERSION = torch.__version__.partition("+")[0]

_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {VERSION}\nSummary: opreg-sim's stand-in\n",
    "top_level.txt": "torch_npu\n",
}


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


def distributions(name: str | None) -> list[Distribution]:
    return [_StandIn()] if name is None or re.fullmatch(r"torch[-_.]+npu", name, re.IGNORECASE) else []
