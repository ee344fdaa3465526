"""Makes a launch a call on the device, so that graphs see it. Kernels work in place, on the device's memory."""

from __future__ import annotations

import inspect
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import triton.language as tl
from torch import Tensor
from triton import TensorWrapper
from triton._utils import _tuple_create, type_canonicalisation_dict
from triton.runtime import interpreter
from triton.runtime.jit import _normalize_ty, mangle_type

from opreg_sim import _torch
from opreg_sim.device.execution import execute
from opreg_sim.device.pinning import is_pinned
from opreg_sim.device.plans import Plan

# The interpreter keeps the current program's id in a global.
_lock = threading.RLock()
_signature = cache(inspect.signature)


@cache
def _annotations(function: Callable[..., Any]) -> dict[str, str]:
    return {name: _normalize_ty(kind) for name, kind in function.__annotations__.items()}


def _run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if warmup:
        return
    signature = _signature(kernel.fn)
    # The other keywords, such as num_warps and multibuffer, are for a compiler.
    bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in signature.parameters})
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    arguments = bound.arguments
    sizes = [operator.index(size) for size in (grid(arguments) if callable(grid) else grid)]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"The grid of {kernel.__name__} must have one to three sizes, got {sizes}.")
    tensors = [(name, tensor) for name, value in arguments.items() for tensor in _tensors_in(value)]
    names = tuple(name for name, _ in tensors)
    pinned = {name for name, tensor in tensors if tensor.is_cpu and is_pinned(tensor)}
    compute = partial(_run_programs, kernel, (*sizes, 1, 1)[:3], arguments)
    plan = Plan(f"triton::{kernel.__name__}", compute, names, names, pinned, rehearse=lambda *views: None)
    execute(plan, [tensor for _, tensor in tensors], {})


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, tuple):
        for item in value:
            yield from _tensors_in(item)
    elif isinstance(value, Tensor | TensorWrapper):
        yield value if isinstance(value, Tensor) else value.base


def _run_programs(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any], *views: Tensor) -> None:
    function, builder, kinds = kernel.rewrite(), interpreter.interpreter_builder, _annotations(kernel.fn)
    with _lock, np.errstate(all="ignore"):
        values = {name: _as_seen_by_kernel(value, kinds.get(name)) for name, value in arguments.items()}
        builder.set_grid_dim(*grid)
        for program in product(*map(range, grid)):
            builder.set_grid_idx(*program)
            function(**values)


def _as_seen_by_kernel(value: Any, annotation: str | None = None) -> Any:
    if annotation == "constexpr":
        return value
    if isinstance(value, tuple):
        return _tuple_create(value, map(_as_seen_by_kernel, value))
    if isinstance(value, int | float):
        kind = annotation if annotation in type_canonicalisation_dict.values() else mangle_type(value)
        return interpreter.interpreter_semantic.scalar_constant(value, tl.str_to_ty(kind, None))
    return interpreter._implicit_cvt(value)


def install() -> None:
    interpreter.InterpretedFunction.run = _torch.break_graphs_at(_run)
    # The interpreter would patch its language anew for each launch and each call within one.
    # It patches those of the two modules that are among a function's globals.
    interpreter._patch_lang(_run)
    interpreter._patch_lang(tl.standard.cdiv.fn)
    interpreter._patch_lang = lambda function: None
