"""Refuses declarations whose fields make no sense, before anything is bound."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from opreg_core.declarations import Backend, Kernel, Limit, Op, TorchNeed
from opreg_core.errors import PluginError
from opreg_core.schema import Schema, parse
from opreg_core.targets import is_target


def _is_device_type(value: object) -> bool:
    return isinstance(value, str) and value.isidentifier() and value.islower()


def _are_limits(value: object) -> bool:
    return (
        all(isinstance(limit, Limit) for limit in value)
        if isinstance(value, list | tuple)
        else is_target(value)
    )


def _is_need(value: object) -> bool:
    return isinstance(value, TorchNeed) and all(map(str.isdigit, str(value.version).split(".")))


# The names of fields, what they must hold, and the test for it.
_RULES: list[tuple[str, str, Callable[[object], bool]]] = [
    (
        "schema doc op name provider namespace module compiler pattern",
        "a string",
        lambda x: isinstance(x, str),
    ),
    ("target load supports backward samples when", "a callable or a 'module:attribute' string", is_target),
    (
        "writes returns host_args arg_names",
        "a tuple of argument names",
        lambda x: isinstance(x, (list, tuple)),
    ),
    ("device", "a device type such as 'cpu'", _is_device_type),
    ("priority", "a number", lambda x: isinstance(x, (int, float))),
    ("limits", "a tuple of Limits, or a function", _are_limits),
    ("needs", "a TorchNeed with a version such as '2.8'", _is_need),
]
_RULE_OF = {name: (wanted, test) for names, wanted, test in _RULES for name in names.split()}
_NO_DEFAULT = object()

# Dynamo registers these late and then dies on a duplicate, so they cannot be looked up in time.
_TORCH_BACKENDS = (
    r"inductor|cudagraphs|tvm|onnxrt|openxla(_eval)?|(aot_)?ts|(aot_|pre_dispatch_)?eager(_\w+)?|dynamo_\w+"
)


def validate(declaration: Any) -> None:
    for name, value in vars(declaration).items():
        if name in _RULE_OF and value is not getattr(type(declaration), name, _NO_DEFAULT):
            wanted, test = _RULE_OF[name]
            if not test(value):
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


def _label(declaration: Any) -> str:
    return f"{type(declaration).__name__}({next(iter(vars(declaration).values()))!r})"
