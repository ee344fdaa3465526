"""Where an op has no gradient, asking for one raises: it is never silently zero."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.tensors import is_differentiable, spread, tensors_in
from opreg_core.catalogue import Entry
from opreg_core.errors import ArgumentError, NoBackwardError


def refuse_tangents(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    if any(map(_torch.has_tangent, tensors_in(*args, *kwargs.values()))):
        refuse_forward_mode(entry.label)


def refuse_forward_mode(op: str) -> NoReturn:
    raise NoBackwardError(
        f"Forward mode cannot differentiate {op}: only a traceable op without a declared "
        "backward passes tangents on, and only through its portable kernel."
    )


def refuse_backward(op: str, *unused: object) -> NoReturn:
    raise NoBackwardError(
        f"Autograd cannot differentiate {op}: it declares no backward, so its derivative is not implemented. "
        "Call it under torch.no_grad(), or detach its inputs."
    )


def written_tensors(entry: Entry, arguments: Mapping[str, Any]) -> list[Tensor]:
    """What a call writes. Autograd would refuse a leaf among them only after the write."""
    written = []
    for name in entry.written:
        for tensor in tensors_in(arguments.get(name)):
            if tensor.requires_grad and _torch.view_base(tensor).is_leaf:
                expected = "not be a leaf that requires grad, since it is written"
                raise ArgumentError(entry.public_name(name), expected, "such a tensor", entry.label)
            written.append(tensor)
    return written


def run_without_backward(
    entry: Entry, kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a kernel, and make a backward through anything that it returned or wrote raise."""
    arguments = entry.schema.by_name(args, kwargs)
    sources = [tensor for tensor in tensors_in(*arguments.values()) if tensor.requires_grad]
    written = written_tensors(entry, arguments)

    with torch.no_grad():
        result = kernel(*args, **kwargs)

    # One node for each, because autograd lets a node that rewrites a view have a single output.
    for tensor in filter(is_differentiable, written):
        _Rewritten.apply(tensor, entry.label, *(source for source in sources if source is not tensor))
    constants = tensors_in(
        *(spread(result, len(entry.schema.results))[place] for place in entry.op.non_differentiable)
    )

    def guard(tensor: Tensor) -> Any:
        if any(tensor is other for other in (*written, *constants)):
            return tensor
        return refusing(tensor, entry.label, sources)

    return _torch.tree_map_only(Tensor, guard, result)


def refusing(tensor: Tensor, label: str, sources: Iterable[Tensor]) -> Tensor:
    """`tensor`, as a result of `sources` through which a backward raises."""
    return _Computed.apply([tensor.detach()], label, *sources) if is_differentiable(tensor) else tensor


def _remember(ctx: Any, label: str, *inputs: Any) -> None:
    ctx.label = label
    ctx.like = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None for x in inputs]


class _Refusing(torch.autograd.Function):
    apply: Callable[..., Tensor]
    generate_vmap_rule = True

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        # An op raises in its stead, so that AOTAutograd can trace this for a backward that never runs.
        return tuple(
            torch.ops.opreg_core.refuse_backward(grads[0], *like, ctx.label) if needed else None
            for like, needed in zip(ctx.like, ctx.needs_input_grad, strict=True)
        )


class _Computed(_Refusing):
    @staticmethod
    def forward(boxed: list[Tensor], label: str, *sources: Tensor) -> Tensor:
        return boxed[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _remember(ctx, inputs[1], *inputs)


class _Rewritten(_Refusing):
    @staticmethod
    def forward(tensor: Tensor, label: str, *sources: Tensor) -> Tensor:
        return tensor

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _remember(ctx, inputs[1], *inputs)
        ctx.mark_dirty(inputs[0])


@_torch.hide_from_dynamo
def _refuse(grad: Tensor, size: list[int], dtype: torch.dtype, device: torch.device, op: str) -> Tensor:
    refuse_backward(op)


def _refuse_meta(grad: Tensor, size: list[int], dtype: torch.dtype, device: torch.device, op: str) -> Tensor:
    return torch.empty(size, dtype=dtype, device=device)


_library = Library("opreg_core", "FRAGMENT")
_library.define(
    "refuse_backward(Tensor grad, SymInt[] size, ScalarType dtype, Device device, str op) -> Tensor"
)
_library.impl("refuse_backward", _refuse, _torch.ANY_DEVICE)
_torch.register_fake(_library, "opreg_core::refuse_backward", _refuse_meta)
