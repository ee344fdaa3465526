"""Takes Python out of the device guard, so that Ctrl-C cannot abort the process.

torch asks the guard for the device in functions that must not throw. A guard written in Python cannot
promise that: pybind11 runs signal handlers as it looks the method up, whatever the method then does.
No function that torch exports gives these answers, so they come from three machine instructions.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import struct

import torch

from opreg_sim import _torch, method_tables

_HEADERS = [method_tables.INCLUDE / "c10/core/impl/DeviceGuardImplInterface.h"]
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"
# A stream starts with its device and a device with its type, all in registers, so one answer serves each.
_METHODS = (
    "DeviceType type",
    "Device exchangeDevice",
    "Device getDevice",
    "Stream exchangeStream",
    "Stream getNewStream",
    "Stream getStream",
)


def answer_with(device: torch.device) -> bool:
    """Have the guard name a device and its stream 0 from now on. Say whether that could be done."""
    try:
        library = method_tables.torch_library("libc10.so")
        guard = (ctypes.c_size_t * (_torch.DEVICE_TYPE + 1)).in_dll(library, _GUARDS)[_torch.DEVICE_TYPE]
        function = _executable(_returning(_torch.DEVICE_TYPE | device.index << 8))
        method_tables.replace_methods(guard, _HEADERS, dict.fromkeys(_METHODS, function))
    except method_tables.MISMATCHES:
        return False
    return True


def _returning(word: int) -> bytes:
    """A function whose two result registers are a 16-bit word and 0."""
    if platform.machine() == "aarch64":
        # mov w0, word; mov x1, 0; ret
        return struct.pack("<3I", 0x52800000 | word << 5, 0xD2800001, 0xD65F03C0)
    # mov eax, word; xor edx, edx; ret
    return b"\xb8" + struct.pack("<I", word) + b"\x31\xd2\xc3"


def _executable(code: bytes) -> int:
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    rights = mmap.PROT_READ | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(len(page)), rights):
        raise OSError("this process may not make memory executable")
    method_tables.keep_for_ever(page)
    return address
