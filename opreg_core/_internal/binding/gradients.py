"""Autograd for registry ops: the declared backward, or else one that raises."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.lookup import find_overload
from opreg_core.catalogue import Entry
from opreg_core.errors import ArgumentError, NoBackwardError


class Call(NamedTuple):
    """The forward call, as a backward function sees it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    needs_grad: tuple[Any, ...]


def bind_backward(library: Library, entry: Entry, load: Callable[[], Callable[..., Any]]) -> None:
    def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        leaves, ctx.structure = _torch.tree_flatten((tuple(inputs), dict(keyword_only_inputs or {})))
        ctx.save_for_backward(*(leaf if isinstance(leaf, Tensor) else None for leaf in leaves))
        ctx.constants = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        leaves = [constant if tensor is None else tensor for tensor, constant in pairs]
        args, kwargs = _torch.tree_unflatten(leaves, ctx.structure)
        # The dispatcher drops trailing defaults, and autograd wants a gradient per argument that is left.
        given = len(ctx.needs_input_grad)
        needs_grad = (*ctx.needs_input_grad, *[False] * (len(args) - given))
        with _torch.autocast_disabled():
            found = load()(Call(args, kwargs, needs_grad), *grads)
        gradients = tuple(found) if isinstance(found, tuple | list) else (found,)
        if any(needs_grad[len(gradients) :]):
            raise NoBackwardError(
                f"The backward of {entry.label} gave {len(gradients)} gradients, but a later argument needs one."
            )
        return (*gradients, *[None] * given)[:given]

    # Building the kernel takes a millisecond, which is too much to pay per op at import.
    build = cache(lambda: _torch.autograd_kernel(find_overload(entry.name), backward, save))

    @_torch.hide_from_dynamo
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return build()(*args, **kwargs)

    library.impl(entry.name, kernel, "Autograd", with_keyset=True)


def traced_guard(entry: Entry, overload: Any) -> Callable[..., Any]:
    """The autograd kernel for tracing, where no device kernel runs that could plant the guard."""

    def below_autograd(*args: Any, **kwargs: Any) -> Any:
        with _torch.below_autograd():
            return overload(*args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and _torch.any_requires_grad(*args, **kwargs):
            return run_without_backward(entry, below_autograd, args, kwargs)
        return below_autograd(*args, **kwargs)

    return kernel


def guard_transforms(library: Library, entry: Entry) -> None:
    """torch.func unwraps tensors before a kernel sees them, and would take the op for a constant."""

    def check(*args: Any, **kwargs: Any) -> None:
        for tensor in _tensors((args, kwargs)):
            differentiated = _torch.is_differentiated_by_transform(tensor)
            if differentiated and (entry.op.backward is None or not tensor.requires_grad):
                raise NoBackwardError(f"torch.func cannot differentiate {entry.label}. Detach its inputs.")

    _torch.before_transforms(library, entry.name, check)


def counting_writes(entry: Entry, kernel: Callable[..., Any], *, always: bool) -> Callable[..., Any]:
    """Autograd notices an overwritten tensor by its version, which writes under a dispatch mode do not raise.

    Nor do those of a kernel that works on another device's view of the memory, hence `always`.
    """
    names = [slot.name for slot in entry.schema.arguments]
    places = [(names.index(name), name) for name in entry.written]

    def run(*args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        if always or _torch.writes_are_uncounted():
            for place, name in places:
                value = args[place] if place < len(args) else kwargs.get(name)
                increment_version(value if isinstance(value, Tensor) else _tensors(value))
        return result

    return run


def run_without_backward(
    entry: Entry, kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a kernel, and make a backward through anything that it returned or wrote raise."""
    arguments = entry.schema.by_name(args, kwargs)
    sources = [tensor for tensor in _tensors(arguments) if tensor.requires_grad]
    written = []
    for name in entry.written:
        for tensor in _tensors(arguments.get(name)):
            if tensor.requires_grad and _torch.view_base(tensor).is_leaf:
                expected = "not be a leaf that requires grad, since it is written"
                raise ArgumentError(entry.public_name(name), expected, "such a tensor", entry.label)
            written.append(tensor)

    with torch.no_grad():
        result = kernel(*args, **kwargs)

    # One node for each, because autograd lets a node that rewrites a view have a single output.
    for tensor in filter(_differentiable, written):
        _Rewritten.apply(tensor, entry.label, *(source for source in sources if source is not tensor))

    def guard(tensor: Tensor) -> Any:
        if not _differentiable(tensor) or any(tensor is other for other in written):
            return tensor
        return _Computed.apply([tensor.detach()], entry.label, *sources)

    return _torch.tree_map_only(Tensor, guard, result)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in _torch.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _differentiable(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _remember(ctx: Any, label: str, *inputs: Any) -> None:
    ctx.label = label
    ctx.like = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None for x in inputs]


class _Refusing(torch.autograd.Function):
    apply: Callable[..., Tensor]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        # An op raises in its stead, so that AOTAutograd can trace this for a backward that never runs.
        return tuple(
            torch.ops.opreg_core.refuse_backward(grads[0], *like, ctx.label) if needed else None
            for like, needed in zip(ctx.like, ctx.needs_input_grad, strict=True)
        )


class _Computed(_Refusing):
    @staticmethod
    def forward(ctx: Any, boxed: list[Tensor], label: str, *sources: Tensor) -> Tensor:
        _remember(ctx, label, None, None, *sources)
        return boxed[0]


class _Rewritten(_Refusing):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, label: str, *sources: Tensor) -> Tensor:
        _remember(ctx, label, tensor, None, *sources)
        ctx.mark_dirty(tensor)
        return tensor


@_torch.hide_from_dynamo
def _refuse(grad: Tensor, size: list[int], dtype: torch.dtype, device: torch.device, op: str) -> Tensor:
    raise NoBackwardError(
        f"{op} declares no backward, so no gradient can pass through it. "
        "Call it under torch.no_grad(), or detach its inputs."
    )


def _refuse_meta(grad: Tensor, size: list[int], dtype: torch.dtype, device: torch.device, op: str) -> Tensor:
    return torch.empty(size, dtype=dtype, device=device)


_library = Library("opreg_core", "FRAGMENT")
_library.define(
    "refuse_backward(Tensor grad, SymInt[] size, ScalarType dtype, Device device, str op) -> Tensor"
)
_library.impl("refuse_backward", _refuse, _torch.ANY_DEVICE)
_torch.register_fake(_library, "opreg_core::refuse_backward", _refuse_meta)
