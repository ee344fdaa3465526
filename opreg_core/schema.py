"""Reads and writes operator schemas as text, for the steps that run without torch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from keyword import iskeyword
from typing import Any, NamedTuple

from opreg_core.errors import PluginError

_HEAD = re.compile(r"\s*([A-Za-z_]\w*::[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)?)\s*\(", re.ASCII)
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()\[\],]""")
# Most lists have no comma or quote inside a bracket, and need no walk.
_PLAIN_LIST = re.compile(r"(\s*\w(?:[\w\s,*?=.+-]|\[\d*\]|\(\w+!?\))*)\)")
_ITEM = re.compile(
    r"((?=[\w(])[\w.]*(?:\s*\(.*?\)|\[.*?\]|\s*[?!])*)\s*([A-Za-z_]\w*)?\s*(?:=\s*(.+))?", re.DOTALL
)
_ALIAS = re.compile(r"Tensor\s*\((\w+)")


class Slot(NamedTuple):
    """An argument or a result. `default` is source text."""

    type: str
    name: str
    default: str | None = None
    keyword_only: bool = False

    @property
    def alias(self) -> str | None:
        match = _ALIAS.match(self.type)
        return match[1] if match else None

    @property
    def written(self) -> bool:
        return "!" in self.type

    def __str__(self) -> str:
        return f"{self.type} {self.name}".rstrip() + ("" if self.default is None else f"={self.default}")


class Schema(NamedTuple):
    name: str
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that a call gives, under their names."""
        return {**{slot.name: value for slot, value in zip(self.arguments, args, strict=False)}, **kwargs}

    def __str__(self) -> str:
        arguments = [str(slot) for slot in self.arguments]
        positional = sum(not slot.keyword_only for slot in self.arguments)
        if positional < len(arguments):
            arguments.insert(positional, "*")
        results = ", ".join(map(str, self.results))
        return (
            f"{self.name}({', '.join(arguments)}) -> {results if len(self.results) == 1 else f'({results})'}"
        )


def overload_name(schema: str) -> str:
    head = _HEAD.match(schema)
    if head is None:
        raise _malformed(schema, "it must start with 'namespace::name('")
    return head[1]


def canonical(name: str) -> str:
    """An overload's name without torch's ".default", which schemas never spell out."""
    return name.removesuffix(".default")


def explicit(name: str) -> str:
    """An overload's name with ".default" spelled out, so that it cannot be taken for the whole op."""
    return name if "." in name else f"{name}.default"


def packet_name(name: str) -> str:
    return name.partition(".")[0]


def namespace_of(name: str) -> str:
    return name.partition("::")[0]


def guarded_name(name: str) -> str:
    """A namespace, an op's name or a schema, moved to where a vendor's guarded twins are."""
    namespace, colons, rest = name.partition("::")
    return f"{namespace}_guarded{colons}{rest}"


def argument_at(arguments: Mapping[str, Any], alias: str) -> Any:
    """The argument that an entry of `Op.returns` names: "x", or "out[1]" for an item of a list."""
    name, _, index = alias.partition("[")
    value = arguments.get(name)
    return value[int(index[:-1])] if index and value is not None else value


def python_name(argument: str) -> str:
    """An argument's name as a parameter: a schema may use a word that Python reserves, such as "from"."""
    return f"{argument}_" if iskeyword(argument) else argument


@lru_cache(maxsize=512)
def parse(schema: str) -> Schema:
    """Split a schema into its parts. Types are not checked: torch does that when the op is bound."""
    name = overload_name(schema)
    items, rest = _split_list(schema, schema[schema.index("(") + 1 :])
    arguments = []
    keyword_only = False
    for item in items:
        if item == "*":
            keyword_only = True
        else:
            arguments.append(_slot(schema, item, keyword_only))
    if not all(slot.name for slot in arguments):
        raise _malformed(schema, "each argument needs a type and a name")
    before, arrow, returned = (part.strip() for part in rest.partition("->"))
    if before or not arrow or not returned:
        raise _malformed(schema, "the arguments must be followed by '->' and the results")
    results = _split_list(schema, returned[1:])[0] if returned.startswith("(") else [returned]
    return Schema(name, tuple(arguments), tuple(_slot(schema, item, False) for item in results))


def _split_list(schema: str, text: str) -> tuple[list[str], str]:
    """Split at top-level commas up to the closing bracket; also return what follows it."""
    if (plain := _PLAIN_LIST.match(text)) is not None:
        return [item.strip() for item in plain[1].split(",")], text[plain.end() :]
    items, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        mark = token[0]
        if depth == 0 and mark in ",)":
            items.append(text[start : token.start()].strip())
            start = token.end()
            if mark == ")":
                return ([] if items == [""] else items), text[start:]
        else:
            depth += (mark in "([") - (mark in ")]")
    raise _malformed(schema, "a bracket is not closed")


def _slot(schema: str, item: str, keyword_only: bool) -> Slot:
    if (slot := _read_slot(item, keyword_only)) is None:
        raise _malformed(schema, f"cannot read {item!r}")
    return slot


@lru_cache(maxsize=1024)
def _read_slot(item: str, keyword_only: bool) -> Slot | None:
    match = _ITEM.fullmatch(item)
    return None if match is None else Slot(match[1], match[2] or "", match[3], keyword_only)


def _malformed(schema: str, why: str) -> PluginError:
    return PluginError(
        f"malformed schema {schema!r}: {why}. A schema reads like 'ns::name(Tensor x, int n=1) -> Tensor'"
    )
