"""Stands between the Python functions and the vendor's kernels, which trust every argument.

Storage offsets, values and the chip are run-time facts, which a traced function cannot test. So each
op gets a twin in `catlass_guarded`, opaque to compilers, whose kernel is the guard. The twins form a
plugin of their own, registered when that namespace is first used: by an NPU call that may reach the
vendor, or by loading a program that was exported from one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.chips import current_chip
from opreg_catlass import vendor
from opreg_catlass.declarations import ROWS
from opreg_catlass.rows import Row
from opreg_core import Factory, Kernel, Limit, Meta, Op, hookimpl, services
from opreg_core.targets import resolve

_CURE = "Change the call to meet that, or use `opreg.prefer('portable')` to accept the slower kernel."
# The vendor makes no provision for a size of 0, so with K = 0 it may not write its result at all.
_NOT_EMPTY = Limit("no operand is empty", inferred=True)


def register() -> None:
    services.register_plugin(_Twins(), "_catlass-guard")


def _twin(text: str) -> str:
    return text.replace("catlass::", f"{vendor.GUARD.namespace}::", 1)


class _Twins:
    @hookimpl
    def opreg_ops(self) -> list[Op]:
        ops = [row.op() for row in ROWS.values()]
        return [replace(op, schema=_twin(op.schema), limits=(), samples=None) for op in ops]

    @hookimpl
    def opreg_kernels(self) -> list[Kernel]:
        # The priority keeps a plugin that serves every op from taking the guard's place.
        return [
            Kernel(_twin(row.op_name), Factory(make, row.name), provider="guard", device=device, priority=100)
            for row in ROWS.values()
            for device, make in (("npu", _guarded), (None, _raw))
        ]

    @hookimpl
    def opreg_metas(self) -> list[Meta]:
        return [Meta(_twin(row.op_name), row.meta) for row in ROWS.values()]


def _raw(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = services.get_op(ROWS[name].op_name).default
    return op


def _guarded(name: str) -> Callable[..., Any]:
    return _Guard(name) if vendor.has_kernels() else _raw(name)


class _Guard:
    def __init__(self, name: str) -> None:
        self._row: Row = ROWS[name]
        self._names = [name for _, name, _ in self._row.arguments()]
        self._check = resolve(self._row.meta)
        self._around = resolve(self._row.on_npu) if self._row.on_npu else None
        self._raw = _raw(name)

    def __call__(self, *args: Any) -> Any:
        self._check(*args)
        return self._around(self._delegate, *args) if self._around else self._delegate(*args)

    def _delegate(self, *args: Any) -> Any:
        name, chip = self._row.op_name, current_chip()
        broken = services.refusals(name, chip, args)
        if any(operand.numel() == 0 for operand in args[:2]):
            broken.append(_NOT_EMPTY)
        # Any other provider, such as one that the user prefers, deals with limits in its own way.
        if not broken or services.explain(name, "npu", args=args).provider != vendor.PROVIDER:
            return self._call_densely(args)
        services.report_fallback(
            f"{self._row.name} runs its portable kernel on npu, not {vendor.MODULE}'s",
            f"on {chip} the vendor's kernel demands that {'; and that '.join(limit.text for limit in broken)}",
            _CURE,
        )
        return services.kernel_function(name, "portable")(*args)

    def _call_densely(self, args: Sequence[Any]) -> Any:
        given = dict(zip(self._names, args, strict=True))
        dense = {name: _dense(value, name in self._row.column_major) for name, value in given.items()}
        written = self._row.overwrites
        if written is None:
            return self._raw(*dense.values())
        # The kernel writes while it reads, so an operand must not share the target's memory.
        if any(_same_start(dense[written], value) for name, value in dense.items() if name != written):
            dense[written] = dense[written].clone()
        result = self._raw(*dense.values())
        return given[written] if dense[written] is given[written] else given[written].copy_(result)


def _dense(value: Any, column_major: bool) -> Any:
    """The vendor reads from the start of the storage, whatever the strides, offset and negation flag."""
    if not isinstance(value, Tensor):
        return value
    if column_major:
        return _dense(value.mT, False).mT
    if value.is_contiguous() and value.storage_offset() == 0 and not value.is_neg():
        return value
    return value.clone(memory_format=torch.contiguous_format)


def _same_start(target: Tensor, value: Any) -> bool:
    return isinstance(value, Tensor) and value.data_ptr() == target.data_ptr()
