"""Holds what a call did to memory against what its op declares."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from opreg_core.schema import argument_at
from opreg_core.verification import _torch
from opreg_core.verification.calls import Argument, Buffer, Call, copy_to, each_result, memory_bytes
from opreg_core.verification.devices import CPU
from opreg_core.verification.trial import Trial
from opreg_core.verification.verdicts import Fault, Suspicion


def check_writes(trial: Trial, provider: str) -> None:
    changed = require_declared_writes(trial.outcome(provider))
    if not changed and trial.entry.written and None not in trial.entry.returned:
        raise Suspicion(
            "its only effect is to write, but no argument changed: the kernel or the sample is idle"
        )


def require_declared_writes(call: Call) -> bool:
    """Also tells whether the call changed anything."""
    for argument in call.tensors:
        if _layout(argument.tensor) != _layout(argument.original):
            raise Fault(
                f"it changed the shape or the strides of {argument.label}, which a trace cannot follow"
            )
    changed = False
    for buffer in {id(argument.buffer): argument.buffer for argument in call.tensors}.values():
        stray = _changed_bytes(buffer)
        if not stray.any():
            continue
        changed = True
        sharers = [argument for argument in call.tensors if argument.buffer is buffer]
        for argument in sharers:
            if argument.name in call.entry.written:
                _bytes_of(argument, stray).fill_(False)
        for argument in sharers:
            if _bytes_of(argument, stray).any():
                raise Fault(
                    f"it changed {argument.label}, but the op declares no write to it. "
                    "Leave it alone, mark it as Tensor(a!), or name it in Op(writes=...)"
                )
        if stray.any():
            raise Fault(
                f"it wrote outside {sharers[0].label}, into the memory between or around its elements"
            )
    _check_aliases(call)
    return changed


def check_writes_happen(calls: Iterable[Call]) -> None:
    """Over all of an op's calls, since a write may belong to one mode, or to one provider."""
    changed: dict[str, bool] = {}
    for call in calls:
        for argument in call.tensors:
            if argument.name in call.entry.written and argument.original.numel():
                name = call.entry.public_name(argument.name)
                changed[name] = changed.get(name) or bool(
                    _bytes_of(argument, _changed_bytes(argument.buffer)).any()
                )
    if idle := [name for name, was_changed in changed.items() if not was_changed]:
        raise Suspicion(
            f"it declares a write to {', '.join(idle)}, but no sample shows one: "
            "the kernel lacks the write, no sample asks for it, or the schema claims too much"
        )


def _changed_bytes(buffer: Buffer) -> Tensor:
    return memory_bytes(copy_to(buffer.copy, CPU)) != memory_bytes(buffer.original)[: buffer.copy.nbytes]


def _check_aliases(call: Call) -> None:
    entry = call.entry
    owners = {_torch.storage_identity(argument.tensor): argument.label for argument in call.tensors}
    declared = zip(each_result(entry, call.returned), entry.returned, entry.schema.results, strict=True)
    labels = iter(call.results)
    for result, name, slot in declared:
        for leaf in result if isinstance(result, list | tuple) else [result]:
            label = next(labels)
            if not isinstance(leaf, Tensor):
                continue
            memory = _torch.storage_identity(leaf)
            if name is not None:
                tensors = _torch.tree_leaves(argument_at(entry.schema.by_name(call.args, call.kwargs), name))
                if not any(
                    (_torch.storage_identity(t), _layout(t)) == (memory, _layout(leaf))
                    for t in tensors
                    if t is not None
                ):
                    raise Fault(
                        f"{label} is declared to be argument {entry.public_name(name)}, but it is not"
                    )
            elif memory in owners and not slot.alias:
                raise Fault(
                    f"{label} shares memory with {owners[memory]}, but is declared as a new tensor. "
                    "Return a copy, or name the argument in Op(returns=...)"
                )
            owners.setdefault(memory, label)


def _layout(tensor: Tensor) -> tuple[torch.Size, list[int], int]:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return (tensor.shape, strides, int(tensor.storage_offset())) if tensor.numel() else (tensor.shape, [], 0)


def _bytes_of(argument: Argument, flags: Tensor) -> Tensor:
    """Of one flag for each byte of a buffer, the view of those that are an argument's."""
    tensor, width = argument.original, argument.original.element_size()
    if not tensor.numel():
        return flags[:0]
    strides = [stride * width for stride in tensor.stride()]
    return flags.as_strided((*tensor.shape, width), (*strides, 1), tensor.storage_offset() * width)
