"""The two `autograd.Function`s that record a `Node`: a quick one, and one that torch.func can transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from opreg_core._internal.binding import _torch, refusal

if TYPE_CHECKING:
    from opreg_core._internal.binding.backward import Node


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: Node, *flat: Any) -> tuple[Any, ...]:
        outputs = node.forward(flat)
        node.save(ctx, flat, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, *ctx.node.backward(ctx, grads, ctx.needs_input_grad[1:])


record = _torch.apply_outside_transforms(_Eager)


class _Boxed:
    """Hides a value that is no tensor from torch.func, which would take a list apart and batch a number."""

    def __init__(self, value: object) -> None:
        self.value = value


def _boxed(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(one if isinstance(one, Tensor) else _Boxed(one) for one in values)


def _unboxed(values: Sequence[Any]) -> list[Any]:
    return [one.value if isinstance(one, _Boxed) else one for one in values]


def record_under_transforms(node: Node, flat: Sequence[Any]) -> list[Any]:
    others: list[Any] = []
    tensors = _Transformable.apply(node, _Boxed(others), *_boxed(flat))
    return _merged(others, tensors)


def _merged(others: Sequence[_Boxed | None], tensors: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if one is None else one.value for one in others]


class _Transformable(torch.autograd.Function):
    """Its results are the tensors alone. The others go to the list in its second argument."""

    apply: Callable[..., tuple[Tensor, ...]]
    generate_vmap_rule = True

    @staticmethod
    def forward(node: Node, others: Any, *flat: Any) -> tuple[Tensor, ...]:
        outputs = node.forward(_unboxed(flat))
        others.value[:] = [None if isinstance(one, Tensor) else _Boxed(one) for one in outputs]
        return tuple(one for one in outputs if isinstance(one, Tensor))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.others = inputs[1].value
        inputs[0].save(ctx, _unboxed(inputs[2:]), _merged(ctx.others, output))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        absent = [one and _Boxed(None) for one in ctx.others]
        return None, None, *ctx.node.backward(ctx, _merged(absent, grads), ctx.needs_input_grad[2:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        refusal.refuse_forward_mode(ctx.node.label)
