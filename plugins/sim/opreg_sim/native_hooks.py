"""Gives the device's C++ hooks the two methods that torch does not let Python override.

Without them `pin_memory=True` and `torch.Generator("npu")` raise, even in code for the CPU. torch exports
functions that fit both, so the hooks get a copy of their method table with those in place. The table's
order is read from the headers that torch ships. Nothing changes unless they declare both methods as
expected, and the table in memory has just as many entries as they declare.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from pathlib import Path

import torch
from torch import UntypedStorage

from opreg_sim import _torch

_ROOT = Path(torch.__file__).parent
# The base class, and then its subclass.
_HEADERS = [_ROOT / f"include/ATen/detail/{name}HooksInterface.h" for name in ("Accelerator", "PrivateUse1")]
_LIBRARY = _ROOT / "lib/libtorch_cpu.so"
_HAS_HOOKS = "_ZN2at28isPrivateUse1HooksRegisteredEv"
_GET_HOOKS = "_ZN2at6detail19getPrivateUse1HooksEv"
# A second allocator of ordinary memory, by which pinned storages can be told from others.
_GET_ALLOCATOR = "_ZN3c1028GetDefaultMobileCPUAllocatorEv"
# Called as a method, this takes the hooks' address as its seed.
_NEW_GENERATOR = "_ZN2at6detail18createCPUGeneratorEm"
_REPLACEMENTS = {
    "Allocator* getPinnedMemoryAllocator": _GET_ALLOCATOR,
    "Generator getNewGenerator": _NEW_GENERATOR,
}

# In the Itanium C++ ABI, two words of type information precede a table, and a destructor has two entries.
_PREFIX = 2
_DESTRUCTORS = 2
_WORD = ctypes.sizeof(ctypes.c_void_p)
_STORAGE_WORDS = 10

_pinned_allocator: int | None = None


def complete() -> bool:
    """Whether the hooks could be completed."""
    global _pinned_allocator
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return False
    try:
        entries = _declared_entries()
        # Loading a second copy of torch would abort.
        library = ctypes.CDLL(str(_LIBRARY), mode=os.RTLD_NOLOAD)
        patches = {entries.index(method): library[symbol] for method, symbol in _REPLACEMENTS.items()}
        has_hooks, get_hooks, get_allocator = (
            library[_HAS_HOOKS],
            library[_GET_HOOKS],
            library[_GET_ALLOCATOR],
        )
        has_hooks.restype = ctypes.c_bool
        get_hooks.restype = get_allocator.restype = ctypes.c_void_p
        # Asking for hooks that are not there throws, and ctypes cannot catch that.
        if not has_hooks():
            return False
        table_pointer = ctypes.c_size_t.from_address(get_hooks())
        table = _copy_table(table_pointer.value, len(entries))
    except (OSError, AttributeError, ValueError):
        return False
    for place, function in patches.items():
        table[_PREFIX + place] = ctypes.c_size_t.from_buffer(function).value
    # torch may use its hooks after Python has freed its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    table_pointer.value = ctypes.addressof(table) + _PREFIX * _WORD
    _pinned_allocator = get_allocator()
    return True


def _declared_entries() -> list[str]:
    """Each entry of the table, as its result type and name."""
    text = "".join(header.read_text("utf-8") for header in _HEADERS)
    first, *others = re.findall(r"^\s*virtual ([^(]*)\(", text, re.MULTILINE)
    if not first.startswith("~"):
        raise ValueError("the destructor does not come first")
    return [first] * _DESTRUCTORS + [" ".join(other.split()) for other in others if "~" not in other]


def _copy_table(address: int, entries: int) -> ctypes.Array[ctypes.c_size_t]:
    """With its prefix, and the word after it, which shows that it ends there."""
    words = ctypes.c_size_t * (_PREFIX + entries + 1)
    start = address - _PREFIX * _WORD
    maps = re.findall(r"^(\w+)-(\w+) (\S+)", Path("/proc/self/maps").read_text("latin-1"), re.MULTILINE)
    regions = [(range(int(low, 16), int(high, 16)), rights) for low, high, rights in maps]

    def allows(right: str, place: int) -> bool:
        return any(place in region and right in rights for region, rights in regions)

    if not (allows("r", start) and allows("r", start + ctypes.sizeof(words) - 1)):
        raise ValueError("the table cannot be read")
    table = words(*words.from_address(start))
    if table[0] or [allows("x", word) for word in table[_PREFIX:]] != [True] * entries + [False]:
        raise ValueError("the table is not the one that the headers declare")
    return table


def allocated_as_pinned(storage: UntypedStorage) -> bool:
    fields = (ctypes.c_void_p * _STORAGE_WORDS).from_address(_torch.storage_address(storage))
    return _pinned_allocator is not None and _pinned_allocator in list(fields)
