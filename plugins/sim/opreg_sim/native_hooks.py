"""Gives the device's C++ hooks the two methods that torch does not let Python override.

Without them `pin_memory=True` and `torch.Generator("npu")` raise, even in code for the CPU. torch exports
functions that fit both, so the hooks get a copy of their method table with those in place. The table's
order is read from the header that torch ships. Where anything is not as expected, nothing changes.
"""

from __future__ import annotations

import ctypes
import platform
import re
import sys
from pathlib import Path

import torch
from torch import UntypedStorage

from opreg_sim import _torch

_HEADER = "include/ATen/detail/AcceleratorHooksInterface.h"
_GET_HOOKS = "_ZN2at6detail19getPrivateUse1HooksEv"
# A second allocator of ordinary memory, by which pinned storages can be told from others.
_GET_ALLOCATOR = "_ZN3c1028GetDefaultMobileCPUAllocatorEv"
# Called as a method, this takes the hooks' address as its seed.
_NEW_GENERATOR = "_ZN2at6detail18createCPUGeneratorEm"
_REPLACEMENTS = {"getPinnedMemoryAllocator": _GET_ALLOCATOR, "getNewGenerator": _NEW_GENERATOR}

# In the Itanium C++ ABI, two words of type information precede a table, and a destructor has two entries.
_PREFIX = 2
_DESTRUCTORS = 2
_ADDED_BY_SUBCLASS = 1
_WORD = ctypes.sizeof(ctypes.c_void_p)
_STORAGE_WORDS = 10

_pinned_allocator: int | None = None


def complete() -> None:
    global _pinned_allocator
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return
    root = Path(torch.__file__).parent
    try:
        methods = re.findall(r"^\s*virtual [^~(]*?(\w+)\(", (root / _HEADER).read_text("utf-8"), re.MULTILINE)
        library = ctypes.CDLL(str(root / "lib" / "libtorch_cpu.so"))
        patches = {methods.index(method): library[symbol] for method, symbol in _REPLACEMENTS.items()}
        get_hooks, get_allocator = library[_GET_HOOKS], library[_GET_ALLOCATOR]
    except (OSError, AttributeError, ValueError):
        return
    get_hooks.restype = get_allocator.restype = ctypes.c_void_p
    table_pointer = ctypes.c_size_t.from_address(get_hooks())
    words = ctypes.c_void_p * (_PREFIX + _DESTRUCTORS + len(methods) + _ADDED_BY_SUBCLASS)
    table = words(*words.from_address(table_pointer.value - _PREFIX * _WORD))
    for place, function in patches.items():
        table[_PREFIX + _DESTRUCTORS + place] = ctypes.cast(function, ctypes.c_void_p)
    # torch may use its hooks after Python has freed its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    table_pointer.value = ctypes.addressof(table) + _PREFIX * _WORD
    _pinned_allocator = get_allocator()


def allocated_as_pinned(storage: UntypedStorage) -> bool:
    fields = (ctypes.c_void_p * _STORAGE_WORDS).from_address(_torch.storage_address(storage))
    return _pinned_allocator is not None and _pinned_allocator in list(fields)
