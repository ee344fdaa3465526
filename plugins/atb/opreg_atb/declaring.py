"""What the families' declarations share. This module imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import cleandoc
from typing import Any

from opreg_core import Kernel, Limit, Meta, Op
from opreg_core.dtypes import dtype_name

HALF = ("float16", "bfloat16")

# The vendor keeps its `npu_*` ops in `torch_npu.atb`, and its `_npu_*` ops in `torch_npu`, except for these.
_PRIVATE_IN_ATB = (
    "_npu_flash_attention_prefix_v2",
    "_npu_flash_attention_v2",
    "_npu_multi_head_latent_attention_get_workspace",
    "_npu_paged_attention_v2",
    "_npu_paged_attention_v2_get_workspace",
)


def _vendor_module(schema: str) -> str:
    name = schema.partition("(")[0].partition(".")[0]
    return "torch_npu" if name.startswith("_") and name not in _PRIVATE_IN_ATB else "torch_npu.atb"


def _highest_rank(call: Any) -> int:
    return max([getattr(value, "ndim", 0) for value in vars(call).values()])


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
        details["vendor_module"] = _vendor_module(schema)
        op = Op(f"atb::{schema}", doc=cleandoc(doc), samples=samples, limits=(RANK, *limits), **details)
        self.ops.append(op)
        self.kernels.append(Kernel(op.name, f"{self.package}.{kernel}", provider="portable"))
        self.metas.append(Meta(op.name, f"{self.package}.{kernel}_meta"))


def typed(names: str, *dtypes: str, when: tuple[str, Callable[[Any], object]] | None = None) -> Limit:
    """The named tensors, where given, share one of `dtypes`. `when` is a condition, in words and as a test."""
    arguments = names.split()

    def holds(call: Any) -> bool:
        allowed = dtypes
        for name in arguments:
            if (tensor := getattr(call, name)) is not None:
                found = dtype_name(tensor)
                if found not in allowed:
                    return when is not None and not when[1](call)
                allowed = (found,)
        return True

    alike = " (the same for all)" if len(dtypes) > 1 and len(arguments) > 1 else ""
    text = f"{_listed(arguments, 'and')} must be {_listed(dtypes, 'or')}{alike}"
    return Limit(text if when is None else f"{when[0]}, {text}", holds)


def contiguous(names: str, *, inferred: bool = False) -> Limit:
    arguments = names.split()
    return Limit(
        f"{_listed(arguments, 'and')} must be contiguous",
        lambda call: all(getattr(call, name).is_contiguous() for name in arguments),
        inferred=inferred,
    )


def on_host(name: str, **where: Any) -> Limit:
    return Limit(
        f"{name} must be on the CPU", lambda call: getattr(call, name).is_cpu, inferred=True, **where
    )


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]
