"""How much more memory the host can give this process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

# By the controller that /proc/self/cgroup names, which is none for version 2: its folder, the files of the limit
# and of the usage, and the part of that usage that the kernel can drop.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available(root: Path = Path("/")) -> int:
    free = _number(root / "proc/meminfo", "MemAvailable:")
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if free is None else free * 1024
    return max(min([machine, *_left_in_cgroups(root)]), 0)


def _left_in_cgroups(root: Path) -> Iterator[int]:
    """Each enclosing group may have a limit. A container sees its own group as the outermost."""
    for controller, path in re.findall(r"^\d+:(|memory):/(.*)$", _text(root / "proc/self/cgroup"), re.M):
        mount, limit_file, usage_file, cache = _CGROUPS[controller]
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / mount / group
            if (limit := _number(folder / limit_file)) is not None:
                yield (
                    limit
                    - (_number(folder / usage_file) or 0)
                    + (_number(folder / "memory.stat", cache) or 0)
                )


def _number(file: Path, label: str = "") -> int | None:
    found = re.search(rf"^{label} *(\d+)", _text(file), re.M)
    return int(found[1]) if found else None


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
