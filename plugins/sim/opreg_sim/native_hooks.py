"""Gives the device's C++ hooks the two methods that torch does not let Python override.

Without them `pin_memory=True` and `torch.Generator("npu")` raise, even in code for the CPU. torch exports
functions that fit both, so the hooks get a copy of their method table with those in place.
"""

from __future__ import annotations

import ctypes

from torch import UntypedStorage

from opreg_sim import _torch, method_tables

# The base class, and then its subclass.
_HEADERS = [
    method_tables.INCLUDE / f"ATen/detail/{name}HooksInterface.h" for name in ("Accelerator", "PrivateUse1")
]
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

_STORAGE_WORDS = 10

_pinned_allocator: int | None = None


def complete() -> bool:
    """Whether the hooks could be completed."""
    global _pinned_allocator
    try:
        library = method_tables.torch_library("libtorch_cpu.so")
        has_hooks, get_hooks, get_allocator = (
            library[name] for name in (_HAS_HOOKS, _GET_HOOKS, _GET_ALLOCATOR)
        )
        has_hooks.restype = ctypes.c_bool
        get_hooks.restype = get_allocator.restype = ctypes.c_void_p
        # Asking for hooks that are not there throws, and ctypes cannot catch that.
        if not has_hooks():
            return False
        addresses = {
            method: ctypes.c_size_t.from_buffer(library[symbol]).value
            for method, symbol in _REPLACEMENTS.items()
        }
        method_tables.replace_methods(get_hooks(), _HEADERS, addresses)
    except method_tables.MISMATCHES:
        return False
    _pinned_allocator = get_allocator()
    return True


def allocated_as_pinned(storage: UntypedStorage) -> bool:
    fields = (ctypes.c_void_p * _STORAGE_WORDS).from_address(_torch.storage_address(storage))
    return _pinned_allocator is not None and _pinned_allocator in list(fields)
