"""Puts a call into autograd's graph, with the backward that its op declares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from opreg_core._internal.binding import _torch, refusal
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.flat import Row, Slots
from opreg_core._internal.binding.recording import record, record_under_transforms
from opreg_core._internal.binding.tensors import is_differentiable, map_tensors, pack, spread, tensors_in
from opreg_core.authoring.call import Call
from opreg_core.catalogue import Entry
from opreg_core.errors import ArgumentError, NoBackwardError, PluginError
from opreg_core.schema import argument_at


class Backward:
    """One overload's gradient. `load` gives `backward(call, *grads)`, and `saves` is as in `Op`.

    A call that writes works on copies, which then go back by `copy_`. So autograd deals with views and
    versions itself, and a backward can have an argument's value from before the write.
    """

    def __init__(
        self,
        entry: Entry,
        defaults: Mapping[str, Any],
        load: Callable[[], Function],
        saves: Sequence[str | int] | None,
    ) -> None:
        slots, results = entry.schema.arguments, entry.schema.results
        self.entry, self.load = entry, cache(load)
        self.places = {slot.name: place for place, slot in enumerate(slots)}
        self.names = tuple(entry.public_name(slot.name) for slot in slots)
        self.defaults = [defaults.get(slot.name) for slot in slots]
        self.positional = sum(not slot.keyword_only for slot in slots)
        self.written = [self.places[name] for name in entry.written]
        self.unreturned = [self.places[name] for name in unreturned_writes(entry)]
        self.result_count = len(results)
        saved = {
            at for name, at in self.places.items() if saves is None or {name, self.names[at]} & set(saves)
        }
        self.arguments = Slots(self.names, [slot.type for slot in slots], saved)
        types = [slot.type for slot in (*results, *(slots[place] for place in self.unreturned))]
        kept = {place for place in saves or () if isinstance(place, int)}
        names = [f"result {place}" for place in range(len(types))]
        self.results = Slots(names, types, kept, entry.op.non_differentiable)
        has_keyword_tensor = max(self.arguments.tensors, default=0) >= self.positional
        self.gradient_count = len(slots) if has_keyword_tensor else self.positional

    def apply(
        self, forward: Function, args: Sequence[Any], kwargs: Mapping[str, Any], *, transformed: bool = False
    ) -> Any:
        """`transformed` says that torch.func is at work, which needs a slower kind of node."""
        values = [*args, *self.defaults[len(args) :]]
        for name in kwargs:
            values[self.places[name]] = kwargs[name]
        if self.written:
            self._check_writes(self.entry.schema.by_name(args, kwargs))
            for place in set(self.written).intersection(self.arguments.saved):
                values[place] = map_tensors(torch.clone, values[place])
        row, flat = self.arguments.flatten(values)
        node = Node(self, row, forward, len(args), tuple(kwargs))
        outputs = record_under_transforms(node, flat) if transformed else record(node, *flat)
        results = node.result_row.grouped(outputs)
        return (
            self._write_back(self.entry.schema.by_name(args, kwargs), results)
            if self.written
            else pack(results)
        )

    def _check_writes(self, given: Mapping[str, Any]) -> None:
        if torch.is_grad_enabled():
            refusal.written_tensors(self.entry, given)
        back = [alias for alias in (*self.entry.returned, *unreturned_writes(self.entry)) if alias]
        for name in self.entry.written:
            items = (f"{name}[{place}]" for place in range(len(tensors_in(given.get(name)))))
            if name not in back and not set(items) <= set(back):
                raise NoBackwardError(
                    f"Autograd cannot differentiate {self.entry.label}: it writes {name}, and returns only "
                    "some of its items. Call it under torch.no_grad(), or detach its inputs."
                )

    def _write_back(self, given: Mapping[str, Any], results: list[Any]) -> Any:
        for place, alias in enumerate((*self.entry.returned, *unreturned_writes(self.entry))):
            if alias is not None and alias.partition("[")[0] in self.entry.written:
                target = argument_at(given, alias)
                for tensor, value in zip(tensors_in(target), tensors_in(results[place]), strict=True):
                    tensor.copy_(value)
                results[place] = target
        return pack(results[: self.result_count])


def unreturned_writes(entry: Entry) -> list[str]:
    """A backward gets gradients for these too, after those of the results."""
    returned = {alias.partition("[")[0] for alias in entry.returned if alias}
    return [name for name in entry.written if name not in returned]


class Node:
    """One call. It holds no tensor, only outlines: autograd keeps those that are saved."""

    result_row: Row

    def __init__(
        self, op: Backward, row: Row, forward: Function, positional: int, keywords: Sequence[str]
    ) -> None:
        self._op, self._row, self._forward, self._positional, self._keywords = (
            op,
            row,
            forward,
            positional,
            keywords,
        )

    @property
    def label(self) -> str:
        return self._op.entry.label

    def forward(self, flat: Sequence[Any]) -> tuple[Any, ...]:
        op = self._op
        values = self._row.grouped(flat)
        for place in op.written:
            values[place] = map_tensors(torch.clone, values[place])
        keywords = {name: values[op.places[name]] for name in self._keywords} if self._keywords else {}
        results = list(spread(self._forward(*values[: self._positional], **keywords), op.result_count))
        for place in op.unreturned:
            results.append(values[place])
        self.result_row, outputs = op.results.flatten(results)
        return tuple(outputs)

    def save(self, ctx: Any, flat: Sequence[Any], outputs: Sequence[Any]) -> None:
        saved: list[Tensor | None] = []
        ctx.node = self
        ctx.outlines = self._row.outline(flat, saved), self.result_row.outline(outputs, saved)
        ctx.save_for_backward(*saved)
        if constant := self.result_row.constant:
            ctx.mark_non_differentiable(*tensors_in(*(outputs[index] for index in constant)))
            # Zeros for a statistic could be as large as the result itself.
            ctx.set_materialize_grads(False)

    def backward(self, ctx: Any, grads: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
        op, row, result_row = self._op, self._row, self.result_row
        saved = ctx.saved_tensors
        remaining = iter(saved)
        arguments, results = (
            row.restored(ctx.outlines[0], remaining),
            result_row.restored(ctx.outlines[1], remaining),
        )
        needs_grad = tuple(row.grouped(wanted)[: op.gradient_count])
        call = Call.of(op.names, arguments, op.positional, needs_grad, tuple(results[: op.result_count]))
        given = result_row.grouped(self._with_zeros(grads, results) if result_row.constant else grads)
        try:
            if _torch.any_autocast_enabled():
                with _torch.autocast_disabled():
                    found = op.load()(call, *given)
            else:
                found = op.load()(call, *given)
        except ArgumentError as error:
            error.op = error.op or f"The backward of {op.entry.label}"
            raise
        gradients = self._flat_gradients(found, wanted)
        if result_row.constant and torch.is_grad_enabled():
            constants = tensors_in(*(results[place] for place in op.results.constant))
            if any(map(is_differentiable, constants)):
                # A saved statistic depends on the arguments, which a second derivative would not know.
                sources = [one for one in tensors_in(*grads, *saved) if one.requires_grad]
                label = f"the backward of {op.entry.label}"
                return [None if one is None else refusal.refusing(one, label, sources) for one in gradients]
        return gradients

    def _with_zeros(self, grads: Sequence[Any], results: list[Any]) -> list[Any]:
        row, given = self.result_row, list(grads)
        flat = row.flat(results) if row.lengths else results
        # A subclass such as DTensor does not mix with plain zeros.
        subclassed = next(filter(_torch.is_wrapper_subclass, tensors_in(*grads)), None)
        zeros = torch.zeros if subclassed is None else subclassed.new_zeros
        for index in row.tensors:
            if index in row.constant:
                given[index] = None
            elif given[index] is None and (like := flat[index]) is not None:
                given[index] = zeros(like.shape, dtype=like.dtype, device=like.device)
        return given

    def _flat_gradients(self, found: Any, wanted: Sequence[bool]) -> list[Tensor | None]:
        op, row = self._op, self._row
        given: Collection[str]
        values: list[Any]
        if isinstance(found, dict):
            if unknown := found.keys() - op.names:
                raise PluginError(
                    f"The backward of {op.entry.label} names {min(unknown)!r}, which is no argument."
                )
            given, values = found, list(map(found.get, op.names))
        else:
            values = list(found) if isinstance(found, (tuple, list)) else [found]
            given = op.names[: len(values)]
            values += [None] * (len(op.names) - len(values))
        for place, length in row.lengths.items():
            if values[place] is not None and (
                isinstance(values[place], Tensor) or len(values[place]) != length
            ):
                raise PluginError(
                    f"The backward of {op.entry.label} must give a gradient for each of {op.names[place]}."
                )
        flat = row.flat(values) if row.lengths else values
        gradients: list[Tensor | None] = [None] * len(wanted)
        for index in row.tensors:
            if wanted[index]:
                if row.names[index] not in given:
                    raise NoBackwardError(
                        f"The backward of {op.entry.label} gave {len(given)} gradients, and none for "
                        f"{row.names[index]}, which requires grad: that derivative is not implemented."
                    )
                gradients[index] = flat[index]
        return gradients
