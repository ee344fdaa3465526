"""Puts a call into autograd's graph, with the backward that its op declares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core._internal.binding import _torch, refusal
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.tensors import is_differentiable, map_tensors, pack, spread, tensors_in
from opreg_core.authoring.call import Call, Unsaved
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
        self.entry, self.defaults, self.load = entry, defaults, load
        slots = entry.schema.arguments
        self.names = {slot.name: entry.public_name(slot.name) for slot in slots}
        self.positional = sum(not slot.keyword_only for slot in slots)
        has_keyword_tensor = any(slot.keyword_only and "Tensor" in slot.type for slot in slots)
        self.gradient_count = len(slots) if has_keyword_tensor else self.positional
        self.saved: set[str | int] = {place for place in saves or () if isinstance(place, int)}
        self.saved |= {
            name for name, public in self.names.items() if saves is None or {name, public} & set(saves)
        }
        self.written, self.returned = entry.written, entry.returned
        self.unreturned = unreturned_writes(entry)
        self.constant = set(entry.op.non_differentiable)

    def apply(
        self, forward: Function, args: Sequence[Any], kwargs: Mapping[str, Any], *, transformed: bool = False
    ) -> Any:
        """`transformed` says that torch.func is at work, which needs a slower kind of node."""
        given = arguments = self.entry.schema.by_name(args, kwargs)
        if self.written:
            refusal.written_tensors(self.entry, given)
            kept = {
                name: _copies(given[name]) for name in self.written if name in self.saved and name in given
            }
            arguments = given | kept
        node = _Node(self, forward, arguments, len(args))
        outputs = (_Transformable if transformed else _Eager).apply(node, *tensors_in(*arguments.values()))
        results = _filled(node.results, iter(outputs))
        if not self.written:
            return pack(results)
        targets = [
            argument_at(given, alias) if alias else None for alias in (*self.returned, *self.unreturned)
        ]
        for target, result in zip(targets, results, strict=True):
            for tensor, value in zip(tensors_in(target), tensors_in(result), strict=False):
                tensor.copy_(value)
        return pack(
            target if alias else one
            for alias, target, one in zip(self.returned, targets, results, strict=False)
        )


def unreturned_writes(entry: Entry) -> list[str]:
    """A backward gets gradients for these too, after those of the results."""
    returned = {alias.partition("[")[0] for alias in entry.returned if alias}
    return [name for name in entry.written if name not in returned]


class _Node:
    """One call. It holds no tensor, only their places: autograd keeps those that are saved."""

    def __init__(
        self, op: Backward, forward: Function, arguments: Mapping[str, Any], positional: int
    ) -> None:
        self.op, self._forward, self._positional = op, forward, positional
        self.arguments = {name: _outline(value, op.names[name]) for name, value in arguments.items()}
        self.results: list[Any] = []

    def forward(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        op = self.op
        arguments = dict(zip(self.arguments, _filled(self.arguments.values(), iter(tensors)), strict=True))
        for name in op.written:
            if name in arguments:
                arguments[name] = _copies(arguments[name])
        values = list(arguments.values())
        keywords = dict(list(arguments.items())[self._positional :])
        result = self._forward(*values[: self._positional], **keywords)
        results = [*spread(result, len(op.returned)), *map(arguments.get, op.unreturned)]
        self.results = [_outline(value, f"result {place}") for place, value in enumerate(results)]
        return tuple(tensors_in(*results))

    def save(self, ctx: Any, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        op = self.op
        ctx.node = self
        ctx.set_materialize_grads(False)
        values = _filled([*self.arguments.values(), *self.results], iter((*tensors, *outputs)))
        keys = [*self.arguments, *range(len(self.results))]
        ctx.save_for_backward(
            *tensors_in(*[one for key, one in zip(keys, values, strict=True) if key in op.saved])
        )
        if op.constant:
            results = values[len(self.arguments) :]
            ctx.mark_non_differentiable(*tensors_in(*(results[place] for place in op.constant)))

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        op = self.op
        saved = ctx.saved_tensors
        call, needs = self._call(iter(saved), iter(ctx.needs_input_grad[1:]))
        arriving = iter(grads)

        def gradient(like: Unsaved) -> Tensor:
            grad = next(arriving)
            return torch.zeros(like.shape, dtype=like.dtype, device=like.device) if grad is None else grad

        def no_gradient(like: Unsaved) -> None:
            next(arriving)

        given = [
            map_tensors(no_gradient if place in op.constant else gradient, result, Unsaved)
            if _has_tensors(result)
            else None
            for place, result in enumerate(self.results)
        ]
        try:
            with _torch.autocast_disabled():
                found = op.load()(call, *given)
        except ArgumentError as error:
            error.op = error.op or f"The backward of {op.entry.label}"
            raise
        gradients = self._per_tensor(found, needs)
        if op.constant and torch.is_grad_enabled() and self._used_constants(call):
            # A saved statistic depends on the arguments, which a second derivative would not know.
            sources = [one for one in tensors_in(*grads, *saved) if one.requires_grad]
            label = f"the backward of {op.entry.label}"
            gradients = [None if one is None else refusal.refusing(one, label, sources) for one in gradients]
        return gradients

    def _call(self, saved: Iterator[Tensor], wanted: Iterator[bool]) -> tuple[Call, dict[str, Any]]:
        op = self.op
        given, needs = dict(op.defaults), {}
        for name, outline in self.arguments.items():
            if _has_tensors(outline):
                needs[name] = map_tensors(lambda _: next(wanted), outline, Unsaved)
                outline = _filled([outline], saved)[0] if name in op.saved else outline
            given[name] = outline
        outputs = [
            _filled([one], saved)[0] if place in op.saved else one
            for place, one in enumerate(self.results[: len(op.returned)])
        ]
        arguments = {public: given[name] for name, public in op.names.items()}
        needs_grad = tuple([needs.get(name, False) for name in op.names][: op.gradient_count])
        return Call.of(arguments, op.positional, needs_grad, tuple(outputs)), needs

    def _per_tensor(self, found: Any, needs: Mapping[str, Any]) -> list[Tensor | None]:
        names, label = self.op.names, self.op.entry.label
        if isinstance(found, dict):
            if unknown := found.keys() - names.values():
                raise PluginError(f"The backward of {label} names {min(unknown)!r}, which is no argument.")
            by_name = {name: found[public] for name, public in names.items() if public in found}
        else:
            by_name = dict(zip(names, found if isinstance(found, tuple | list) else (found,), strict=False))
        gradients: list[Tensor | None] = []
        for name, needed in needs.items():
            grad = by_name.get(name)
            if isinstance(needed, list):
                if grad is not None and (isinstance(grad, Tensor) or len(grad) != len(needed)):
                    raise PluginError(
                        f"The backward of {label} must give {len(needed)} gradients for {names[name]}."
                    )
                pairs = [
                    pair
                    for pair in zip(needed, grad or [None] * len(needed), strict=True)
                    if pair[0] is not None
                ]
            else:
                pairs = [(needed, grad)]
            if name not in by_name and any(wanted for wanted, _ in pairs):
                raise NoBackwardError(
                    f"The backward of {label} gave {len(by_name)} gradients, and none for {names[name]}, "
                    "which requires grad: that derivative is not implemented."
                )
            gradients += [one if wanted else None for wanted, one in pairs]
        return gradients

    def _used_constants(self, call: Call) -> bool:
        return any(map(is_differentiable, tensors_in(*(call.outputs[place] for place in self.op.constant))))


def _outline(value: Any, what: str) -> Any:
    if isinstance(value, Tensor):
        return Unsaved(value, what)
    return [_outline(item, what) for item in value] if isinstance(value, list | tuple) else value


def _has_tensors(outline: Any) -> bool:
    return type(outline) is Unsaved or (type(outline) is list and any(map(_has_tensors, outline)))


def _filled(outlines: Any, tensors: Iterator[Any]) -> list[Any]:
    return [
        next(tensors) if type(one) is Unsaved else _filled(one, tensors) if type(one) is list else one
        for one in outlines
    ]


def _copies(value: Any) -> Any:
    return map_tensors(torch.clone, value)


class _Eager(torch.autograd.Function):
    apply: Callable[..., tuple[Tensor, ...]]

    @staticmethod
    def forward(ctx: Any, node: _Node, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = node.forward(tensors)
        node.save(ctx, tensors, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, *ctx.node.backward(ctx, grads)


class _Transformable(_Eager):
    generate_vmap_rule = True

    @staticmethod
    def forward(node: _Node, *tensors: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return node.forward(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        inputs[0].save(ctx, inputs[1:], output)
