"""A registry of one's own, for tests and tools. The process's own is behind `opreg_core.services`."""

from opreg_core._internal.registry import Handle, Registry, default_registry

__all__ = ["Handle", "Registry", "default_registry"]
