"""Refuses declarations whose fields make no sense, before anything is bound."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any

from opreg_core.declarations import Backend, Kernel, Limit, Op, TorchNeed
from opreg_core.errors import PluginError
from opreg_core.schema import Schema, parse
from opreg_core.targets import is_target


def _is_device_type(value: object) -> bool:
    return isinstance(value, str) and value.isidentifier() and value.islower()


def _are(kind: Any, value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _is_need(value: object) -> bool:
    return isinstance(value, TorchNeed) and all(map(str.isdigit, str(value.version).split(".")))


# The names of fields, what they must hold, and the test for it.
_RULES: list[tuple[str, str, Callable[[object], bool]]] = [
    (
        "schema doc op name provider namespace module compiler pattern",
        "a string",
        lambda x: isinstance(x, str),
    ),
    (
        "target load supports obstacle samples when rules guard",
        "a callable or a 'module:attribute' string",
        is_target,
    ),
    ("backward", "a callable or a 'module:attribute' string", lambda x: x is False or is_target(x)),
    ("tags requires", "a tuple of names", partial(_are, str)),
    ("saves", "a tuple of argument names and result positions", partial(_are, str | int)),
    ("non_differentiable host_results", "a tuple of result positions", partial(_are, int)),
    ("autocast", "'lower' or 'float32'", lambda x: x in ("lower", "float32")),
    (
        "writes returns host_args arg_names",
        "a tuple of argument names",
        lambda x: isinstance(x, (list, tuple)),
    ),
    ("device", "a device type such as 'cpu'", _is_device_type),
    ("priority", "a number", lambda x: isinstance(x, (int, float))),
    ("limits", "a tuple of Limits, or a function", lambda x: _are(Limit, x) or is_target(x)),
    ("needs", "a TorchNeed with a version such as '2.8'", _is_need),
]
_RULE_OF = {name: (wanted, test) for names, wanted, test in _RULES for name in names.split()}

# Dynamo registers these late and then dies on a duplicate, so they cannot be looked up in time.
_TORCH_BACKENDS = (
    r"inductor|cudagraphs|tvm|onnxrt|openxla(_eval)?|(aot_)?ts|(aot_|pre_dispatch_)?eager(_\w+)?|dynamo_\w+"
)


@cache
def _rules_of(kind: Any) -> list[tuple[str, object, str, Callable[[object], bool]]]:
    declared = fields(kind) if is_dataclass(kind) else ()
    return [(one.name, one.default, *_RULE_OF[one.name]) for one in declared if one.name in _RULE_OF]


def validate(declaration: Any) -> None:
    values = vars(declaration)
    for name, default, wanted, test in _rules_of(declaration.__class__):
        if values[name] is not default and not test(values[name]):
            raise PluginError(f"{_label(declaration)}: {name} must be {wanted}, got {values[name]!r}")
    if isinstance(declaration, Kernel) and declaration.device == "meta":
        raise PluginError(f"{_label(declaration)}: declare a Meta, not a Kernel for device 'meta'")
    if isinstance(declaration, Backend) and re.fullmatch(_TORCH_BACKENDS, declaration.name):
        raise PluginError(f"{_label(declaration)}: torch has a backend of that name, so choose another")


def checked_schema(op: Op) -> Schema:
    schema = parse(op.schema)
    tensors = [slot.name for slot in schema.arguments if slot.type.startswith("Tensor")]
    for name in (
        *op.writes,
        *op.host_args,
        *(re.sub(r"\[\d+\]$", "", str(one)) for one in op.returns if one),
    ):
        if name not in tensors:
            raise PluginError(f"{schema.name} has no tensor argument {name!r}; it has {tensors}")
    for field, slots in (("returns", schema.results), ("arg_names", schema.arguments)):
        if (count := len(getattr(op, field))) not in (0, len(slots)):
            raise PluginError(f"{schema.name}: {field} must have {len(slots)} entries, got {count}")
    for kept in (*(op.saves or ()), *op.non_differentiable, *op.host_results):
        if isinstance(kept, int) and not 0 <= kept < len(schema.results):
            raise PluginError(f"{schema.name} has {len(schema.results)} results, and none at position {kept}")
        if isinstance(kept, str) and kept not in (*op.arg_names, *(slot.name for slot in schema.arguments)):
            raise PluginError(f"{schema.name} cannot save {kept!r}, which is none of its arguments")
    return schema


def _label(declaration: Any) -> str:
    return f"{type(declaration).__name__}({next(iter(vars(declaration).values()))!r})"
