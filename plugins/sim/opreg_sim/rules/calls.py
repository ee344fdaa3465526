"""One call of an op of torch's, as the rules look at it."""

from __future__ import annotations

from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from opreg_sim import _torch

if TYPE_CHECKING:
    from opreg_sim.device.execution import Call


class Finding(NamedTuple):
    """A broken rule, in the words that `verdicts` takes."""

    problem: str
    quote: str
    cure: str
    inferred: bool = False


class Examined:
    """`operands` are the tensors on the npu, as host views with their argument's name, but for `out=`."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.name = call.plan.name
        self.arguments = dict(zip(call.plan.names, call.args, strict=False)) | call.kwargs
        self._on_npu = {id(view) for tensor, view in call.views if tensor is not view}
        self.operands: list[tuple[str, Tensor]] = [
            (name, item)
            for name, value in self.arguments.items()
            if name not in call.kwargs or name not in call.plan.written
            for item in (value if type(value) is list else (value,))
            if id(item) in self._on_npu
        ]

    def is_on_npu(self, value: object) -> bool:
        return id(value) in self._on_npu

    def common_dtypes(self) -> set[torch.dtype]:
        """The operands' promoted dtype, and the other one if Python numbers or host scalars raise it."""
        tensors = [tensor for _, tensor in self.operands]
        sized = [tensor.dtype for tensor in tensors if tensor.dim()] or [tensors[0].dtype]
        shape = (0,) if any(tensor.dim() for tensor in tensors) else ()

        def promoted(dtype: torch.dtype, scalar: Any) -> torch.dtype:
            return torch.result_type(torch.empty(shape, dtype=dtype, device="cpu"), scalar)

        zero_dim = [tensor for tensor in tensors if not tensor.dim()]
        common = reduce(promoted, zero_dim, reduce(torch.promote_types, sized))
        scalars = [
            value
            for value in self.call.args
            if isinstance(value, Tensor | int | float | complex) and not self.is_on_npu(value)
        ]
        return {common, reduce(promoted, scalars, common)}

    def rehearse(self) -> Any:
        """The CPU's result, or torch's own error. It writes to copies, and uses up no random numbers."""
        return self._rehearsal

    @cached_property
    def _rehearsal(self) -> Any:
        call, plan = self.call, self.call.plan
        copies = {id(view): view.clone() for tensor, view in call.views if self._is_written(tensor, view)}

        def harmless(value: Any) -> Any:
            if type(value) is list:
                return list(map(harmless, value))
            return None if isinstance(value, _torch.Generator) else copies.get(id(value), value)

        compute, seeded = _torch.direct(plan.op) if plan.draws else plan.compute, torch.get_rng_state()
        try:
            return compute(*harmless(call.args), **{name: harmless(one) for name, one in call.kwargs.items()})
        finally:
            if plan.draws:
                torch.set_rng_state(seeded)

    def _is_written(self, tensor: Tensor, view: Tensor) -> bool:
        return tensor is view or any(view is written for _, written in self.call.written)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
