"""What the families' declarations share. This module imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import cleandoc
from typing import Any

from opreg_core import Kernel, Limit, Meta, Op

HALF = ("float16", "bfloat16")


def _highest_rank(call: Any) -> int:
    return max((value.dim() for value in vars(call).values() if hasattr(value, "dim")), default=0)


# In the vendor's words, which its callers match on.
RANK = Limit(
    "ATB tensor supports at most 8 dimensions", lambda call: _highest_rank(call) <= 8, got=_highest_rank
)


class Family:
    """Collects the declarations of one subpackage."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.ops: list[Op] = []
        self.kernels: list[Kernel] = []
        self.metas: list[Meta] = []

    def add(self, schema: str, kernel: str, *, doc: str, limits: Sequence[Limit], **details: Any) -> None:
        """Declare an overload. For the kernel "m:f", the meta is "m:f_meta" and the samples are "samples:f"."""
        samples = f"{self.package}.samples:{kernel.partition(':')[2]}"
        op = Op(f"atb::{schema}", doc=cleandoc(doc), samples=samples, limits=(RANK, *limits), **details)
        self.ops.append(op)
        self.kernels.append(Kernel(op.name, f"{self.package}.{kernel}", provider="portable"))
        self.metas.append(Meta(op.name, f"{self.package}.{kernel}_meta"))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def typed(names: str, *dtypes: str, when: tuple[str, Callable[[Any], object]] | None = None) -> Limit:
    """The named tensors, where given, share one of `dtypes`. `when` is a condition, in words and as a test."""

    def holds(call: Any) -> bool:
        if when is not None and not when[1](call):
            return True
        found = {dtype_name(tensor) for tensor in _given(call, names)}
        return len(found) <= 1 and found <= set(dtypes)

    alike = " (the same for all)" if len(dtypes) > 1 and " " in names else ""
    text = f"{_listed(names.split(), 'and')} must be {_listed(dtypes, 'or')}{alike}"
    return Limit(text if when is None else f"{when[0]}, {text}", holds)


def contiguous(names: str, *, inferred: bool = False) -> Limit:
    return Limit(
        f"{_listed(names.split(), 'and')} must be contiguous",
        lambda call: all(tensor.is_contiguous() for tensor in _given(call, names)),
        inferred=inferred,
    )


def on_host(name: str, **where: Any) -> Limit:
    return Limit(
        f"{name} must be on the CPU", lambda call: getattr(call, name).is_cpu, inferred=True, **where
    )


def _given(call: Any, names: str) -> list[Any]:
    return [tensor for name in names.split() if (tensor := getattr(call, name)) is not None]


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]
