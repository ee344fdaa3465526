"""What the families' declarations share. This module imports no torch."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from opreg_ascend.chips import ASCEND_950, INFERENCE
from opreg_ascend.dtypes import E8M0, FP4, FP8, HIFLOAT8, type_name
from opreg_core import Family, Limit
from opreg_core.dtypes import dtype_name

NOT_ON_310P = Limit("the op needs an A2, A3 or 950 chip", on=INFERENCE)
NOT_ON_950 = Limit("the op does not exist on this chip", on=ASCEND_950)
ONLY_950 = Limit("the op needs an Ascend 950", unless_on=ASCEND_950)


def _types(call: Any, names: str) -> Iterator[str | None]:
    """The types of the named tensors, lists of tensors and dtype codes. An overload may lack some."""
    for name in names.split():
        value = getattr(call, name, None)
        for item in value if isinstance(value, list | tuple) else [value]:
            yield dtype_name(item) if hasattr(item, "dtype") else type_name(item)


def _without(text: str, names: str, types: Collection[str], **where: Any) -> Limit:
    return Limit(text, lambda call: not any(found in types for found in _types(call, names)), **where)


def chip_types(names: str, int4_carriers: str = "") -> list[Limit]:
    """The types that older chips lack. The tensors in `int4_carriers` hold int4 if they are int32."""
    newest = (*FP8, *FP4, HIFLOAT8, E8M0)
    limits = [
        _without("FP8, FP4, hifloat8 and e8m0 need an Ascend 950", names, newest, unless_on=ASCEND_950),
        _without("there is no bfloat16 or int4", names, ("bfloat16", "int4"), on=INFERENCE),
    ]
    if int4_carriers:
        limits.append(
            _without("an int32 operand is int4, which it lacks", int4_carriers, ["int32"], on=INFERENCE)
        )
    return limits


def short_lines(names: str, **where: Any) -> Limit:
    """The axis of a matmul operand that is contiguous in memory has a 16-bit length."""

    def holds(call: Any) -> bool:
        values = (getattr(call, name) for name in names.split())
        tensors = (one for value in values for one in (value if isinstance(value, list | tuple) else [value]))
        return all(one.shape[-2 if is_transposed(one) else -1] <= 65535 for one in tensors if one.dim() > 1)

    return Limit(
        f"the stride-1 axis of {' and '.join(names.split())} must be at most 65535 long", holds, **where
    )


def is_transposed(tensor: Any) -> bool:
    return bool(tensor.stride(-2) == 1 and tensor.stride(-1) != 1)


def declare_with_functional(family: Family, schema: str, kernel: str, *, doc: str, **fields: Any) -> None:
    """Declare a bundled op that writes, and its `_functional` form, whose kernel's name has that ending too."""
    family.op(schema, kernel, doc=doc, bundled=True, **fields)
    name, _, rest = schema.partition("(")
    arguments, _, results = re.sub(r"\(\w!\)", "", rest).partition(" -> ")
    written = re.findall(r"!\) (\w+)", rest)
    family.op(
        f"{name}_functional({arguments} -> ({', '.join(['Tensor'] * (results.count('Tensor') + len(written)))})",
        f"{kernel}_functional",
        doc=f"{name} without writes: its results, and then an updated clone of {' and of '.join(written)}.",
        bundled=True,
        samples=kernel.rpartition(":")[2],
        **fields,
    )
