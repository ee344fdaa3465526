"""Refuses declarations whose fields make no sense, before anything is bound."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from opreg_core.declarations import Backend, Kernel, Limit, Op, TorchNeed
from opreg_core.errors import PluginError
from opreg_core.schema import Schema, parse
from opreg_core.targets import is_target

_TEXT_FIELDS = ("schema", "doc", "op", "name", "provider", "namespace", "module", "compiler", "pattern")
_TARGET_FIELDS = ("target", "load")
_OPTIONAL_TARGET_FIELDS = ("supports", "backward", "samples", "when")
_NAME_LIST_FIELDS = ("writes", "returns", "host_args", "arg_names")

# Dynamo registers these late and then dies on a duplicate, so they cannot be looked up in time.
_TORCH_BACKENDS = (
    r"inductor|cudagraphs|tvm|onnxrt|openxla(_eval)?|(aot_)?ts|(aot_|pre_dispatch_)?eager(_\w+)?|dynamo_\w+"
)


def validate(declaration: Any) -> None:
    for name, value in vars(declaration).items():
        if (wanted := _wanted(name, value)) is not None:
            raise PluginError(f"{_label(declaration)}: {name} must be {wanted}, got {value!r}")
    if isinstance(declaration, Kernel) and declaration.device == "meta":
        raise PluginError(f"{_label(declaration)}: declare a Meta, not a Kernel for device 'meta'")
    if isinstance(declaration, Backend) and re.fullmatch(_TORCH_BACKENDS, declaration.name):
        raise PluginError(f"{_label(declaration)}: torch has a backend of that name, so choose another")


def checked_schema(op: Op) -> Schema:
    schema = parse(op.schema)
    tensors = [slot.name for slot in schema.arguments if slot.type.startswith("Tensor")]
    for name in (*op.writes, *op.host_args, *op.returns):
        if name is not None and name not in tensors:
            raise PluginError(f"{schema.name} has no tensor argument {name!r}; it has {tensors}")
    for field, slots in (("returns", schema.results), ("arg_names", schema.arguments)):
        if (count := len(getattr(op, field))) not in (0, len(slots)):
            raise PluginError(f"{schema.name}: {field} must have {len(slots)} entries, got {count}")
    if op.backward is not None and (op.writes or any(slot.written for slot in schema.arguments)):
        raise PluginError(f"{schema.name} writes to an argument, and torch allows such an op no backward")
    if op.backward is not None and any(
        slot.keyword_only for slot in schema.arguments if slot.name in tensors
    ):
        raise PluginError(f"{schema.name} has a keyword-only tensor, and torch allows such an op no backward")
    return schema


def _wanted(name: str, value: object) -> str | None:
    """What a field should have held, or None if it is fine."""
    if name in _TEXT_FIELDS:
        return None if isinstance(value, str) else "a string"
    if name in _TARGET_FIELDS or (name in _OPTIONAL_TARGET_FIELDS and value is not None):
        return None if is_target(value) else "a callable or a 'module:attribute' string"
    if name in _NAME_LIST_FIELDS:
        return None if isinstance(value, list | tuple) else "a tuple of argument names"
    if name == "device" and value is not None:
        plain = isinstance(value, str) and value.isidentifier() and value.islower()
        return None if plain else "a device type such as 'cpu'"
    if name == "priority":
        return None if isinstance(value, int | float) else "a number"
    if name == "limits" and not is_target(value):
        listed = isinstance(value, Sequence) and all(isinstance(limit, Limit) for limit in value)
        return None if listed else "a tuple of Limits, or a function"
    if name == "needs" and value is not None:
        numbered = isinstance(value, TorchNeed) and all(map(str.isdigit, str(value.version).split(".")))
        return None if numbered else "a TorchNeed with a version such as '2.8'"
    return None


def _label(declaration: Any) -> str:
    return f"{type(declaration).__name__}({next(iter(vars(declaration).values()))!r})"
