"""Every private torch API that verification uses, so that a new torch has one place to break."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from opreg_core.verification.verdicts import Fault

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_map_only", "tree_unflatten"]

_ALLOCATORS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}


def storage_identity(tensor: torch.Tensor) -> int:
    """The same for tensors that share memory, and different for others even where they are empty."""
    return int(tensor.untyped_storage()._cdata)


@contextmanager
def _without_fake_tensor_log() -> Iterator[None]:
    """torch logs a traceback for each call that an op refuses, and varied samples are often refused."""
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def fake_call(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, traceable_kernel: bool = False
) -> Any:
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

    # With a shape environment, a value that is read becomes a symbol and raises nothing.
    mode = FakeTensorMode(shape_env=None if traceable_kernel else ShapeEnv(), allow_fallback_kernels=False)
    # A cached result could hide a meta function that has changed.
    mode.cache_enabled = False
    args, kwargs = tree_map_only(
        torch.Tensor, lambda tensor: mode.from_tensor(tensor, static_shapes=True), (args, kwargs)
    )
    try:
        with mode, _without_fake_tensor_log():
            return op(*args, **kwargs)
    except (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException):
        if traceable_kernel:
            raise Fault(
                "the op is declared traceable, but its portable kernel reads a tensor's values, which a "
                "trace does not have. Give it a meta and a backward instead"
            ) from None
        raise Fault(
            "the meta function needs a tensor's values, which a trace does not have. Check values in the kernel"
        ) from None


class DirtyMemory(TorchDispatchMode):
    """Runs `kernel` for `op`, and hands each tensor that it allocates to `soil` first."""

    def __init__(self, op: Any, kernel: Callable[..., Any], soil: Callable[[torch.Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._op, self._kernel, self._soil = op, kernel, soil

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is self._op:
            with self:
                return self._kernel(*args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten" and func._opname in _ALLOCATORS:
            self._soil(result)
        return result


class Watching(TorchDispatchMode):
    """Shows `see` each overload's name and arguments before the call."""

    def __init__(self, see: Callable[[str, Sequence[Any], Mapping[str, Any]], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._see(func.name(), args, kwargs or {})
        return func(*args, **(kwargs or {}))


def dispatcher_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """A call's arguments in the form that a kernel gets them."""
    given = dict(zip((slot.name for slot in op._schema.arguments), args, strict=False)) | dict(kwargs)
    slots = op._schema.arguments
    positional = [given.get(slot.name, slot.default_value) for slot in slots if not slot.kwarg_only]
    return positional, {
        slot.name: given[slot.name] for slot in slots if slot.kwarg_only and slot.name in given
    }


@contextmanager
def honest_compiler() -> Iterator[None]:
    """No fallback to eager, and no graph from the disk: it may have been traced with an older meta.

    Random numbers are drawn as an eager call draws them.
    """
    import torch._dynamo.config
    import torch._functorch.config
    import torch._inductor.config

    with (
        torch._dynamo.config.patch(
            suppress_errors=False, capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
        ),
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(fx_graph_cache=False, fallback_random=True),
    ):
        yield
