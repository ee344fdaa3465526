"""What the declarations of the layer families share. This module imports no torch."""

from __future__ import annotations

import re
from typing import Any

from opreg_ascend.chips import INFERENCE
from opreg_core import Family, Limit
from opreg_core.authoring.limits import each
from opreg_core.dtypes import dtype_name

NOT_ON_310P = Limit("the op needs an A2, A3 or 950 chip", on=INFERENCE)


def no_bfloat16_on_310p(names: str) -> Limit:
    return each(names, "not be bfloat16", lambda tensor: dtype_name(tensor) != "bfloat16", on=INFERENCE)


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
