"""Takes Python out of the device guard, so that Ctrl-C cannot abort the process.

torch asks the guard for the device in functions that must not throw. A guard written in Python cannot
promise that: pybind11 runs signal handlers as it looks the method up, whatever the method then does.
No function that torch exports gives these answers, so they come from a few machine instructions.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import struct
import threading
from collections.abc import Callable
from functools import partial

from opreg_sim import _torch, method_tables
from opreg_sim.errors import NotSimulatedError, not_simulated

_HEADERS = [method_tables.INCLUDE / "c10/core/impl/DeviceGuardImplInterface.h"]
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"
# A stream starts with its device and a device with its type, all in registers, so one answer serves each.
# These always name npu:0: autograd then sees a single stream, and has nothing to synchronize.
_CONSTANT = ("DeviceType type", "Device exchangeDevice", "Stream exchangeStream", "Stream getStream")
_IS_ARM = platform.machine() == "aarch64"


class _Selection(threading.local):
    index = 0


_selection = _Selection()
# Stores this thread's index where the guard reads it.
_tell_guard: Callable[[ctypes.c_void_p], object] | None = None


def install() -> bool:
    """Have the guard answer without Python from now on. Say whether that could be done."""
    global _tell_guard
    try:
        library = method_tables.torch_library("libc10.so")
        guard = (ctypes.c_size_t * (_torch.DEVICE_TYPE + 1)).in_dll(library, _GUARDS)[_torch.DEVICE_TYPE]
        libc, key = ctypes.PyDLL(None), ctypes.c_uint()
        if libc.pthread_key_create(ctypes.byref(key), None):
            raise OSError("no thread-local key is left")
        selected = _returning_selected(key.value, ctypes.c_size_t.from_buffer(libc.pthread_getspecific).value)
        answers = dict.fromkeys(_CONSTANT, _executable(_returning(_torch.DEVICE_TYPE)))
        answers["Device getDevice"] = _executable(selected)
        answers["Stream getNewStream"] = _executable(_returning_indexed_argument() + selected)
        method_tables.replace_methods(guard, _HEADERS, answers)
    except method_tables.MISMATCHES:
        return False
    _tell_guard = partial(libc.pthread_setspecific, key)
    return True


def selected_index() -> int:
    return _selection.index


def select_index(index: int) -> None:
    """Set what a bare "npu" means in this thread, for Python and C++ alike."""
    if _tell_guard is None:
        raise NotSimulatedError(f"{not_simulated('Selecting a device other than npu:0')} on this platform.")
    _selection.index = index
    _tell_guard(ctypes.c_void_p(index))


def _returning(word: int) -> bytes:
    """A function whose two result registers are a 16-bit word and 0."""
    if _IS_ARM:
        # mov w0, word; mov x1, 0; ret
        return struct.pack("<3I", 0x52800000 | word << 5, 0xD2800001, 0xD65F03C0)
    # mov eax, word; xor edx, edx; ret
    return b"\xb8" + struct.pack("<I", word) + b"\x31\xd2\xc3"


def _returning_selected(key: int, read: int) -> bytes:
    """The same for the word `read(key) << 8 | type`."""
    kind = _torch.DEVICE_TYPE
    if _IS_ARM:
        # stp x29, x30, [sp, -16]!; mov w0, key; ldr x16, read; blr x16
        call = (0xA9BF7BFD, 0x52800000 | key << 5, 0x58000110, 0xD63F0200)
        # lsl w0, w0, 8; add w0, w0, type; mov x1, 0; ldp x29, x30, [sp], 16; ret; nop
        answer = (0x53185C00, 0x11000000 | kind << 10, 0xD2800001, 0xA8C17BFD, 0xD65F03C0, 0xD503201F)
        return struct.pack("<10IQ", *call, *answer, read)
    # push rax; mov edi, key; mov rax, read; call rax; pop rdx
    code = b"\x50\xbf" + struct.pack("<I", key) + b"\x48\xb8" + struct.pack("<Q", read) + b"\xff\xd0\x5a"
    # shl eax, 8; mov al, type; xor edx, edx; ret
    return code + b"\xc1\xe0\x08\xb0" + bytes([kind]) + b"\x31\xd2\xc3"


def _returning_indexed_argument() -> bytes:
    """The start of a method that returns the device that it is given, if that has an index."""
    if _IS_ARM:
        # tbnz w1, 15, onwards; mov w0, w1; mov x1, 0; ret
        return struct.pack("<4I", 0x37780081, 0x2A0103E0, 0xD2800001, 0xD65F03C0)
    # test si, si; js onwards; mov eax, esi; xor edx, edx; ret
    return b"\x66\x85\xf6\x78\x05\x89\xf0\x31\xd2\xc3"


def _executable(code: bytes) -> int:
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    rights = mmap.PROT_READ | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(len(page)), rights):
        raise OSError("this process may not make memory executable")
    method_tables.keep_for_ever(page)
    return address
