"""Replaces virtual methods of one of torch's C++ objects, by giving it a copy of its method table.

The table's order is read from the headers that torch ships. Nothing changes unless they declare each method
as expected, and the table in memory has just as many entries as they declare.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

INCLUDE = Path(torch.__file__).with_name("include")
# What this module raises where the platform or torch is not as expected.
MISMATCHES = (OSError, AttributeError, ValueError)

# In the Itanium C++ ABI, two words of type information precede a table, and a destructor has two entries.
_PREFIX = 2
_DESTRUCTORS = 2
_WORD = ctypes.sizeof(ctypes.c_void_p)


def torch_library(name: str) -> ctypes.CDLL:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise OSError("the layout of C++ objects is not known here")
    # Loading a second copy of torch would abort.
    return ctypes.CDLL(str(INCLUDE.with_name("lib") / name), mode=os.RTLD_NOLOAD)


def replace_methods(instance: int, headers: Sequence[Path], addresses: Mapping[str, int]) -> None:
    """`headers` declare the base class and then its subclasses. A method is named with its result type."""
    entries = _declared_entries(headers)
    table_pointer = ctypes.c_size_t.from_address(instance)
    table = _copy(table_pointer.value, len(entries))
    for method, address in addresses.items():
        table[_PREFIX + entries.index(method)] = address
    keep_for_ever(table)
    table_pointer.value = ctypes.addressof(table) + _PREFIX * _WORD


def keep_for_ever(value: object) -> None:
    """torch may use its objects after Python has freed its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _declared_entries(headers: Sequence[Path]) -> list[str]:
    entries = []
    for header in headers:
        for method in re.findall(r"^\s*virtual ([^(]*)\(", header.read_text("utf-8"), re.MULTILINE):
            if not method.startswith("~"):
                entries.append(" ".join(method.split()))
            elif header == headers[0]:
                entries += [method] * _DESTRUCTORS
    return entries


def _copy(address: int, entries: int) -> ctypes.Array[ctypes.c_size_t]:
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
