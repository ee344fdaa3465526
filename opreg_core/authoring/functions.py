"""Turns a plugin's families into its package's Python functions and their stub, without torch.

    # opreg_demo/__init__.py
    _surface = Functions(__name__)
    __getattr__, __dir__ = _surface.attributes_of(__name__)

`python -m opreg_core.authoring opreg_demo` writes the package's `__init__.pyi`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from inspect import cleandoc
from itertools import combinations
from textwrap import indent
from typing import Any

from opreg_core.authoring.annotations import parameter_of, returns_of
from opreg_core.authoring.signatures import numbered_function, wrapped_function
from opreg_core.declarations import Op, Vendor
from opreg_core.errors import OpregError, PluginError
from opreg_core.schema import Schema, Slot, guarded_name, namespace_of, packet_name, parse, python_name
from opreg_core.surface import Function, Parameter, Surface

_IMPORTS = """
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor
"""
_BODY_IMPORTS = f"{_IMPORTS}\nfrom {__package__} import calling\nfrom {__name__} import no_overload\n"
_WORTH_SIFTING = 8


class Functions(Surface):
    """A function for each op of the families that `PACKAGE.plugin` declares.

    An op's overloads become one function. The arguments that only some overloads have are optional there,
    and the ones that a caller gives pick the overload. Where the plugin's `Vendor` has a guard, calls on its
    device go to the guarded ops, and `function.unguarded()` gives the function as the vendor has it.

    imports: further import statements, for the names in wrappers' signatures.
    extras: the stub's lines for whatever else the package offers, those names included.
    """

    def __init__(self, package: str, *, imports: str = "", extras: str = "") -> None:
        super().__init__(package, self._each, imports=_BODY_IMPORTS + imports)
        self._extras = extras
        self._unguarded = Surface(
            f"{package}.unguarded", partial(self._each, guards=False), imports=self._imports
        )
        # The ops whose functions cannot be replaced by torch's own object.
        self._indirect: set[str] = set()

    def stub(self, preamble: str | None = None) -> str:
        text = super().stub(_IMPORTS + self._extras if preamble is None else preamble)
        return _without_unused_imports(text)

    def _each(self, guards: bool = True) -> Iterator[Function]:
        plugin = import_module(f"{self._package}.plugin")
        vendors: Sequence[Vendor] = getattr(plugin, "opreg_vendors", tuple)()
        guarded = {one.namespace: one for one in vendors if one.guard and guards}
        packets: dict[str, list[Op]] = {}
        signatures: dict[str, Schema] = {}
        wrappers: dict[str, str] = {}
        for family in plugin.opreg_families():
            signatures |= family.signatures
            wrappers |= {packet_name(name): wrapper for name, wrapper in family.wrappers.items()}
            for op in family.ops:
                packets.setdefault(packet_name(op.name), []).append(op)
        for packet, ops in packets.items():
            vendor, named = guarded.get(namespace_of(packet)), signatures.get(ops[0].name)
            function = _numbered(ops, named, vendor) if named else function_of(ops, vendor)
            if vendor or named or packet in wrappers:
                self._indirect.add(packet)
            yield wrapped_function(function, wrappers[packet]) if packet in wrappers else function

    def _build(self, function: Function) -> Callable[..., Any]:
        from opreg_core import services

        # A vendor's older release has fewer arguments or other defaults, which only its own op knows.
        if function.op and function.op not in self._indirect and services.has_other_schema(function.op):
            op: Callable[..., Any] = services.get_op(function.op)
            return op
        built = super()._build(function)
        vars(built)["unguarded"] = partial(self._unguarded._function, function.name)
        return built


def _numbered(ops: Sequence[Op], named: Schema, guarded: Vendor | None) -> Function:
    packet = packet_name(named.name)
    if len(ops) > 1:
        raise PluginError(f"{packet} has a numbered schema, so its function cannot choose among overloads.")
    name = ops[0].python_name or packet.partition("::")[2]
    overload = _overload(named, guarded)
    return numbered_function(name, named, overload)._replace(doc=ops[0].doc, op=packet)


def function_of(ops: Sequence[Op], guarded: Vendor | None = None) -> Function:
    """The function for all the overloads of one op. `guarded` is its vendor, if that has a guard."""
    packet = packet_name(ops[0].name)
    name = ops[0].python_name or packet.partition("::")[2]
    schemas = sorted((parse(op.schema) for op in ops), key=lambda schema: len(schema.arguments))
    docs = [cleandoc(op.doc) for op in ops]
    doc = "\n\n".join(dict.fromkeys(docs))
    overloads = [Function(name, list(map(parameter_of, one.arguments)), returns_of(one)) for one in schemas]
    slots = {slot.name: slot for schema in reversed(schemas) for slot in schema.arguments}
    # The schemas take lists, but tensors are common; `tolist` is the form that torch.compile can trace.
    lists = [python_name(slot.name) for slot in slots.values() if slot.type.startswith("SymInt[]")]
    body = "".join(f"if isinstance({one}, Tensor):\n    {one} = {one}.tolist()\n" for one in lists)
    if len(schemas) == 1:
        return overloads[0]._replace(body=body + _call(schemas[0], guarded), doc=doc, op=packet)

    returns = " | ".join(dict.fromkeys(overload.returns for overload in overloads))
    overloads[1:] = [overload._replace(doc=doc.partition("\n")[0]) for overload in overloads[1:]]
    if not _names_decide(schemas):
        anything = [Parameter("*args", "Any"), Parameter("**kwargs", "Any")]
        body = f"return {_packet(packet, guarded, '*args, *kwargs.values()')}(*args, **kwargs)"
        return Function(name, anything, returns, body, doc, overloads, packet)
    optional = [name for name in slots if not all(name in _names(schema) for schema in schemas)]
    ordered = sorted(slots.values(), key=lambda slot: slot.keyword_only)
    parameters = [parameter_of(slot, optional=slot.name in optional) for slot in ordered]
    return Function(
        name, parameters, returns, body + _choice(packet, schemas, optional, guarded), doc, overloads, packet
    )


def no_overload(op: str, ways: str, **optional: object) -> OpregError:
    given = ", ".join(name for name, value in optional.items() if value is not None)
    return OpregError(f"{op}: its overloads take {ways}; got ({given})")


def _names_decide(schemas: Sequence[Schema]) -> bool:
    """Whether one signature can serve all: the overloads differ only in which arguments they have."""

    def fit(one: Schema, other: Schema) -> bool:
        pairs = zip(_positional(one), _positional(other), strict=False)
        theirs = {slot.name: slot for slot in other.arguments}
        own = set(one.arguments) ^ set(other.arguments)
        return (
            all(mine == its for mine, its in pairs)
            and all(theirs.get(slot.name, slot) == slot for slot in one.arguments)
            # None must mean that an argument was not given.
            and all(slot.default in (None, "None") for slot in own)
            and any(slot.default is None and not slot.type.endswith("?") for slot in own)
        )

    return all(fit(one, other) for one, other in combinations(schemas, 2))


def _choice(op: str, schemas: Sequence[Schema], optional: Sequence[str], guarded: Vendor | None) -> str:
    """Source that calls the overload which takes exactly the `optional` arguments that were given."""
    source, ways = "", []
    for schema in schemas:
        own = [slot for slot in schema.arguments if slot.name in optional]
        needed = [slot.name for slot in own if slot.default is None and not slot.type.endswith("?")]
        tests = [f"{python_name(name)} is not None" for name in needed]
        tests += [f"{python_name(other)} is None" for other in optional if other not in _names(schema)]
        source += f"if {' and '.join(tests)}:\n{indent(_call(schema, guarded), '    ')}\n"
        ways.append(", ".join(slot.name if slot.name in needed else f"[{slot.name}]" for slot in own))
    listed = " or ".join(f"({way})" for way in ways if way)
    given = ", ".join(f"{other}={other}" for other in map(python_name, optional))
    return f"{source}raise no_overload({op!r}, {listed!r}, {given})"


def _call(schema: Schema, guarded: Vendor | None) -> str:
    """torch parses every keyword that it gets, so a long list of absent ones is left out."""
    optional = [slot for slot in schema.arguments if slot.keyword_only and slot.default == "None"]
    sifted = optional if len(optional) >= _WORTH_SIFTING else []
    lines = ["_given = {}"] * bool(sifted)
    for slot in sifted:
        name = python_name(slot.name)
        lines += [f"if {name} is not None:", f"    _given[{slot.name!r}] = {name}"]
    others = (slot for slot in schema.arguments if slot not in sifted)
    passed = [f"{slot.name}=" * slot.keyword_only + python_name(slot.name) for slot in others]
    passed += ["**_given"] * bool(sifted)
    return "\n".join([*lines, f"return {_overload(schema, guarded)}({', '.join(passed)})"])


def _overload(schema: Schema, guarded: Vendor | None) -> str:
    packet, _, overload = schema.name.partition(".")
    tensors = ", ".join(python_name(slot.name) for slot in schema.arguments if "Tensor" in slot.type)
    op = _packet(packet, guarded, tensors)
    return (
        f"getattr({op}, {overload!r})"
        if python_name(overload) != overload
        else f"{op}.{overload or 'default'}"
    )


def _packet(packet: str, guarded: Vendor | None, tensors: str) -> str:
    namespace, _, name = packet.partition("::")
    if guarded is None:
        return f"torch.ops.{namespace}.{name}"
    test = f"calling.needs_guard({namespace!r}, {guarded.device!r}, {tensors})"
    return f"(torch.ops.{guarded_name(namespace)} if {test} else torch.ops.{namespace}).{name}"


def _names(schema: Schema) -> set[str]:
    return {slot.name for slot in schema.arguments}


def _positional(schema: Schema) -> list[Slot]:
    return [slot for slot in schema.arguments if not slot.keyword_only]


def _without_unused_imports(stub: str) -> str:
    code = re.sub(r'(?s)""".*?"""|\n(from|import) [^\n]*', "", stub)
    typing = [name for name in ("Any", "overload") if re.search(rf"\b{name}\b", code)]
    lines = {
        "from typing import Any, overload\n": f"from typing import {', '.join(typing)}\n" * bool(typing),
        "from collections.abc import Sequence\n": None if "Sequence[" in code else "",
        "import torch\n": None if "torch." in code else "",
    }
    for line, replacement in lines.items():
        stub = stub.replace(line, line if replacement is None else replacement, 1)
    return stub
