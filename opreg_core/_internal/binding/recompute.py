"""The gradient of a traceable op whose forward ran on another provider: autograd of its portable kernel."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core._internal.binding.backward import unreturned_writes
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.tensors import map_tensors, spread, tensors_in
from opreg_core.authoring.call import Call
from opreg_core.catalogue import Entry
from opreg_core.errors import NoBackwardError


def recomputed_backward(entry: Entry, portable: Function, call: Call, *grads: Any) -> tuple[Any, ...]:
    if "nondeterministic_seeded" in entry.op.tags:
        raise NoBackwardError(
            f"Autograd cannot differentiate {entry.label}: it is random, so its portable kernel cannot repeat "
            "what another provider drew. Declare a backward, or prefer the portable kernel."
        )
    nested = torch.is_grad_enabled()

    def source(tensor: Tensor) -> Tensor:
        # A tensor of its own for each argument, since two of them may be one and the same.
        return tensor.view_as(tensor) if nested else tensor.detach().requires_grad_(tensor.requires_grad)

    with torch.enable_grad():
        names = [slot.name for slot in entry.schema.arguments]
        sources = map_tensors(source, [*call.args, *call.kwargs.values()])
        arguments = dict(zip(names, sources, strict=True))
        arguments |= {name: map_tensors(torch.clone, arguments[name]) for name in entry.written}
        values = list(arguments.values())
        result = portable(*values[: len(call.args)], **dict(list(arguments.items())[len(call.args) :]))
        results = [*spread(result, len(entry.schema.results)), *map(arguments.get, unreturned_writes(entry))]

    pairs = [
        pair
        for result, grad in zip(results, grads, strict=True)
        for pair in zip(tensors_in(result), tensors_in(grad), strict=False)
        if pair[0].requires_grad
    ]
    wanted = [tensor for tensor in tensors_in(*sources) if tensor.requires_grad]
    if not pairs:
        return (None,) * len(names)
    outputs, arriving = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, arriving, create_graph=nested, allow_unused=True))
    return tuple(map_tensors(lambda tensor: next(found) if tensor.requires_grad else None, sources))
