"""A plugin registry for PyTorch operators. Importing it registers every installed plugin."""

from opreg.api import describe, list_backends, list_ops, list_plugins, prefer, verify
from opreg_core.errors import ArgumentError, OpregError, OpregWarning
from opreg_core.services import ensure_registered as _ensure_registered
from opreg_core.services import explain, get_op, register_plugin

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "OpregError",
    "OpregWarning",
    "describe",
    "explain",
    "get_op",
    "list_backends",
    "list_ops",
    "list_plugins",
    "prefer",
    "register_plugin",
    "verify",
]

_ensure_registered()
