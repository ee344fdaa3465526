"""A schema's types and defaults as Python source."""

from __future__ import annotations

import ast
import re

from opreg_core.schema import Schema, Slot, python_name
from opreg_core.surface import Parameter

_TYPES = {
    **{name: name for name in ("Tensor", "int", "float", "bool", "str", "complex")},
    "SymInt": "int",
    "SymFloat": "float",
    "SymBool": "bool",
    "Scalar": "float",
    "NoneType": "None",
    "ScalarType": "torch.dtype",
    "Layout": "torch.layout",
    "MemoryFormat": "torch.memory_format",
    "Device": "torch.device | str",
    "Generator": "torch.Generator",
}
# The words that a schema may give as a default, besides the names of torch's own objects.
_WORDS = {"Mean": "1"}


def parameter_of(slot: Slot, *, optional: bool = False) -> Parameter:
    """An `optional` parameter may be left out, whatever the schema says."""
    annotation = _annotation(slot.type, "Sequence")
    if slot.type.startswith("SymInt[]"):
        annotation = annotation.replace("]", "] | Tensor", 1)
    if optional and not slot.type.endswith("?"):
        annotation += " | None"
    return Parameter(
        python_name(slot.name), annotation, "None" if optional else _default(slot), slot.keyword_only
    )


def returns_of(schema: Schema) -> str:
    results = [_annotation(slot.type, "list") for slot in schema.results]
    return f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0] if results else "None"


def _annotation(kind: str, container: str) -> str:
    kind = re.sub(r"\s*\(.*?\)", "", kind)
    if kind.endswith("?"):
        return f"{_annotation(kind[:-1], container)} | None"
    if found := re.fullmatch(r"(.+)\[(\d*)\]", kind):
        item = _annotation(found[1], container)
        # torch repeats one number to fill a list of a fixed length.
        return f"{container}[{item}]" + (f" | {item}" if found[2] and item == "int" else "")
    return _TYPES.get(kind, "Any")


def _default(slot: Slot) -> str | None:
    if slot.default is None:
        return None
    try:
        value = ast.literal_eval(slot.default)
    except ValueError:
        return _WORDS.get(slot.default, f"torch.{slot.default.removeprefix('torch.')}")
    if isinstance(value, int) and (length := re.search(r"\[(\d+)\]", slot.type)):
        value = [value] * int(length[1])
    # As the formatter would write it, so that the stub stays as it is generated.
    text = repr(tuple(value) if isinstance(value, list) else value)
    return text.replace("'", '"') if isinstance(value, str) and not {"'", '"'} & set(value) else text
