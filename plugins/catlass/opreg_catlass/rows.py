"""A row says everything about one op: its Python function, its raw schema and its code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opreg_catlass.vendor import BUILT_FOR
from opreg_core import Limit, Op, Target, TorchNeed

FMT = "bool transA=False, bool transB=False, bool formatA=False, bool formatB=False"
USE_NZ = "bool transA=False, bool transB=False, bool useNzA=False, bool useNzB=False"


class Row(NamedTuple):
    """One op, under the name of its Python function.

    parameters: the raw op's arguments in order, as "type name" or "type name=default", with the Python
        names and Python defaults (without commas). Both the raw schema and the function come from it.
    kernel, meta: take all the raw arguments, by position.
    limits: those beyond `arch`, including whatever the vendor's kernel leaves undefined.
    results: the raw op's result types.
    wrapper: for a function that does more than pass its parameters on. It is `wrapper(op, ...)`, where
        the rest is the public signature, and it calls `op` with the raw arguments. Dynamo traces it.
    on_npu: `on_npu(op, *raw_arguments)` runs around each call on an NPU, after `meta` and never traced.
        It may check values and convert arguments. `op` then applies the limits and densifies.
    column_major: the matrices that the vendor wants dense in that order.
    """

    name: str
    parameters: str
    doc: str
    arch: int
    kernel: Target
    meta: Target
    samples: Target
    limits: Sequence[Limit] = ()
    results: Sequence[str] = ("Tensor",)
    raw_name: str | None = None
    wrapper: str | None = None
    on_npu: Target | None = None
    column_major: Sequence[str] = ()
    backward: Target | None = None
    overwrites: str | None = None
    needs: TorchNeed | None = None

    @property
    def op_name(self) -> str:
        return f"catlass::{self.raw_name or self.name}"

    def arguments(self) -> list[tuple[str, str, str]]:
        """Each raw argument's type, Python name and default ("" for none)."""
        split = (item.partition("=") for item in self.parameters.split(","))
        return [(head.split()[0], head.split()[1], default) for head, _, default in split]

    def op(self) -> Op:
        types, names, _ = zip(*self.arguments(), strict=True)
        results = _numbered(self.results) if len(self.results) == 1 else f"({_numbered(self.results)})"
        overwritten = (f"_{names.index(self.overwrites)}",) if self.overwrites else ()
        return Op(
            f"{self.op_name}({_numbered(types)}) -> {results}",
            doc=self.doc,
            writes=overwritten,
            returns=overwritten,
            backward=self.backward,
            samples=self.samples,
            limits=(BUILT_FOR[self.arch], *self.limits),
            needs=self.needs,
            arg_names=names,
            python_name=self.name,
        )


def _numbered(types: Sequence[str]) -> str:
    return ", ".join(f"{kind} _{position}" for position, kind in enumerate(types))
