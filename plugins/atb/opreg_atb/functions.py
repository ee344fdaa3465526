"""Turns the ops' schemas into the package's Python functions. This module imports no torch.

An op's overloads become one function. The arguments that only some overloads have are optional there,
and the ones that a caller gives pick the overload. `python -m opreg_atb.functions` rewrites the stub.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opreg_atb.plugin import opreg_ops
from opreg_core import Op, OpregError
from opreg_core.schema import Schema, Slot, packet_name, parse
from opreg_core.surface import Function, Parameter, Surface

_ANNOTATIONS = {"SymInt[]": "Sequence[int] | Tensor"}
_STUB_IMPORTS = """
from collections.abc import Sequence
from typing import overload

from torch import Tensor
"""
_ALIAS = re.compile(r"\(.*\)")


def functions() -> Iterator[Function]:
    packets: dict[str, list[Op]] = {}
    for op in opreg_ops():
        packets.setdefault(packet_name(op.name).removeprefix("atb::"), []).append(op)
    for name, ops in packets.items():
        yield _function(name, ops)._replace(op=f"atb::{name}")


def stub() -> str:
    """The text that `__init__.pyi` must have."""
    return Surface("opreg_atb", functions).stub(_STUB_IMPORTS)


def no_overload(op: str, ways: str, **optional: object) -> OpregError:
    given = ", ".join(name for name, value in optional.items() if value is not None)
    return OpregError(f"atb::{op}: its overloads take {ways}; got ({given})")


def _function(name: str, ops: Sequence[Op]) -> Function:
    schemas = sorted((parse(op.schema) for op in ops), key=lambda schema: len(schema.arguments))
    doc = "\n\n".join(dict.fromkeys(op.doc for op in ops))
    slots = {slot.name: slot for schema in reversed(schemas) for slot in schema.arguments}
    # The schemas take lists, but tensors are common; `tolist` is the form that torch.compile can trace.
    body = "".join(
        f"if isinstance({slot.name}, Tensor):\n    {slot.name} = {slot.name}.tolist()\n"
        for slot in slots.values()
        if slot.type.startswith("SymInt[]")
    )
    overloads = [
        Function(name, list(map(_parameter, schema.arguments)), _returns(schema)) for schema in schemas
    ]
    if len(schemas) == 1:
        return overloads[0]._replace(body=body + _call(schemas[0]), doc=doc)

    optional = [name for name in slots if not all(name in _names(schema) for schema in schemas)]
    parameters = [_parameter(slot, optional=slot.name in optional) for slot in slots.values()]
    returns = " | ".join(dict.fromkeys(overload.returns for overload in overloads))
    overloads[1:] = [overload._replace(doc=doc.partition("\n")[0]) for overload in overloads[1:]]
    return Function(name, parameters, returns, body + _choice(name, schemas, optional), doc, overloads)


def _choice(name: str, schemas: Sequence[Schema], optional: Sequence[str]) -> str:
    """Source that calls the overload which takes exactly the `optional` arguments that were given."""
    source, ways = "", []
    for schema in schemas:
        own = [slot for slot in schema.arguments if slot.name in optional]
        tests = [f"{slot.name} is not None" for slot in own if slot.default is None]
        tests += [f"{other} is None" for other in optional if other not in _names(schema)]
        source += f"if {' and '.join(tests)}:\n    {_call(schema)}\n"
        ways.append(", ".join(slot.name if slot.default is None else f"[{slot.name}]" for slot in own))
    listed = " or ".join(f"({way})" for way in ways if way)
    given = ", ".join(f"{other}={other}" for other in optional)
    return f"{source}raise no_overload({name!r}, {listed!r}, {given})"


def _call(schema: Schema) -> str:
    packet, _, overload = schema.name.removeprefix("atb::").partition(".")
    passed = (f"{slot.name}={slot.name}" if slot.keyword_only else slot.name for slot in schema.arguments)
    return f"return torch.ops.atb.{packet}.{overload or 'default'}({', '.join(passed)})"


def _names(schema: Schema) -> set[str]:
    return {slot.name for slot in schema.arguments}


def _parameter(slot: Slot, *, optional: bool = False) -> Parameter:
    kind = _ALIAS.sub("", slot.type).removesuffix("?")
    annotation = _ANNOTATIONS.get(kind, kind) + (" | None" if optional or slot.type.endswith("?") else "")
    default = None if slot.default is None else repr(ast.literal_eval(slot.default))
    return Parameter(slot.name, annotation, "None" if optional else default, slot.keyword_only)


def _returns(schema: Schema) -> str:
    results = ["Tensor"] * len(schema.results)
    if "return_lse" in _names(schema) and len(results) == 2 and not schema.results[1].alias:
        results[1] = "Tensor | None"
    return f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0] if results else "None"


if __name__ == "__main__":
    Path(__file__).with_name("__init__.pyi").write_text(stub(), encoding="utf-8")
