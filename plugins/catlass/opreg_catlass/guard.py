"""Stands between the Python functions and the vendor's kernels, which trust every argument."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.chips import current_chip
from opreg_catlass import tags, vendor
from opreg_catlass.declaring import HABITS
from opreg_core import ArgumentError, Limit, Op, services
from opreg_core.targets import resolve

_CURE = "Change the call to meet that, or use `opreg.prefer('portable')` to accept the slower kernel."
# The vendor makes no provision for a size of 0, so with K = 0 it may not write its result at all.
_NOT_EMPTY = Limit("no operand is empty", inferred=True)


def guard(op: Op, raw: Callable[..., Any]) -> Callable[..., Any]:
    flags = HABITS[op.name].nz_flags
    written = [int(name[1:]) for name in op.writes]
    densely = partial(_call_densely, op, raw, written)
    # A simulator reports the limits itself.
    launch = _Launch(op, densely) if vendor.has_kernels() else densely

    def kernel(*args: Any) -> Any:
        device = next(one.device for one in args if isinstance(one, Tensor) and one.device.type == "npu")
        # The vendor launches on the current device, wherever its operands are.
        with torch.get_device_module("npu").device(device):
            plain = tags.untagged(args, flags, spare=tags.readable_as_stored(args, flags))
            return _written_back(launch(*plain), args, plain, written)

    return kernel


class _Launch:
    def __init__(self, op: Op, densely: Callable[..., Any]) -> None:
        self._op, self._densely, self._habits = op, densely, HABITS[op.name]
        self._entry = services.catalogue().entries[op.name]
        assert self._entry.meta is not None
        self._check = resolve(self._entry.meta.declaration.target)
        self._around = resolve(self._habits.on_npu) if self._habits.on_npu else None

    def __call__(self, *args: Any) -> Any:
        try:
            self._check(*args)
            return self._around(self._delegate, *args) if self._around else self._delegate(*args)
        except ArgumentError as error:
            error.op = error.op or self._entry.label
            raise

    def _delegate(self, *args: Any) -> Any:
        name, chip = self._op.name, current_chip()
        # The guard mends what the kernel would misread.
        broken = [limit for limit in services.refusals(name, chip, args) if not limit.silent]
        if any(operand.numel() == 0 for operand in args[:2]):
            broken.append(_NOT_EMPTY)
        # Any other provider, such as one that the user prefers, deals with limits in its own way.
        if not broken or services.explain(name, "npu", args=args).provider != vendor.PROVIDER:
            return self._densely(*args)
        services.report_fallback(
            f"{self._op.python_name} runs its portable kernel on npu, not {vendor.MODULE}'s",
            f"on {chip} the call is beyond that kernel's limits ({'; '.join(limit.text for limit in broken)})",
            _CURE,
        )
        return services.kernel_function(name, "portable")(*args)


def _call_densely(op: Op, raw: Callable[..., Any], written: Sequence[int], *args: Any) -> Any:
    named = zip(op.arg_names, args, strict=True)
    dense = [_dense(value, name in HABITS[op.name].column_major) for name, value in named]
    for place in written:
        # The kernel writes while it reads, so an operand must not share the target's memory.
        if any(_same_start(dense[place], value) for at, value in enumerate(dense) if at != place):
            dense[place] = dense[place].clone()
    return _written_back(raw(*dense), args, dense, written)


def _written_back(result: Any, given: Sequence[Any], used: Sequence[Any], written: Sequence[int]) -> Any:
    """An op that writes an argument returns it, and the kernel may have had a copy."""
    for place in written:
        result = given[place] if used[place] is given[place] else given[place].copy_(result)
    return result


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
