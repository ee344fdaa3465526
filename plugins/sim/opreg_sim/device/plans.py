"""What running an op on the host takes, worked out once from its schema."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_sim import _torch
from opreg_sim.device.randomness import drawing
from opreg_sim.errors import NotSimulatedError, not_simulated

Function = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = ("mm", "bmm", "addmm", "addbmm", "baddbmm", "matmul", "convolution")
# Each overload of a product, and the one that returns a new tensor.
_FUNCTIONAL = {f"aten::{name}{form}": name for name in _PRODUCTS for form in ("", "_", ".out")}
# The CPU has no kernel for these.
_WITH_OUT_DTYPE = {f"aten::{name}.dtype": name for name in ("mm", "bmm", "addmm", "baddbmm")}
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
# The arguments of torch's own ops that may be on the host, besides scalars and lists of indices.
_HOST_ARGUMENTS = {
    "aten::copy_": ("self", "src"),
    "aten::_to_copy": ("self",),
    "aten::_ctc_loss.Tensor": ("input_lengths", "target_lengths"),
    "aten::_ctc_loss_backward.Tensor": ("input_lengths", "target_lengths"),
}

# The normalizations update these, though most of their schemas do not say so.
_UNDECLARED_WRITES = ("running_mean", "running_var")


@dataclass(frozen=True)
class Plan:
    """`compute` takes host tensors. `names` are all arguments in order; the other sets hold some of them.

    `needs_values` means that the host must see values to return a number or to size a result.
    `op` is the overload, if it is one of torch's own, which the chip's rules then judge.
    """

    name: str
    compute: Function
    names: tuple[str, ...]
    written: Collection[str]
    may_be_on_host: Collection[str]
    needs_values: bool = False
    host_results: Collection[int] = ()
    draws: bool = False
    # What a capture calls in place of `compute`, if that is not to be run on zeros.
    rehearse: Function | None = None
    op: Any = None


def plan_for(op: Any) -> Plan:
    name, arguments = op.name(), _torch.arguments_of(op)
    if name in _WITH_OUT_DTYPE:
        product = partial(_multiply_into_dtype, _torch.direct(_torch.aten_op(_WITH_OUT_DTYPE[name])))
        return Plan(name, product, tuple(argument.name for argument in arguments), (), (), op=op)
    if not _torch.has_cpu_kernel(op):
        raise NotSimulatedError(f"{not_simulated(name)}: it has no CPU kernel to run in its place.")
    names = tuple(argument.name for argument in arguments)
    types = [str(argument.type) for argument in arguments]
    compute = _torch.direct(op)
    if name in _FUNCTIONAL:
        functional = _torch.direct(_torch.aten_op(_FUNCTIONAL[name]))
        compute = partial(_multiply_widened, compute, functional, name.endswith("_"))
    if name in ("aten::histc", "aten::histc.out"):
        compute = partial(_count_any_dtype, compute)
    if draws := torch.Tag.nondeterministic_seeded in op.tags:
        compute = drawing(op, compute)
    if op.namespace == "aten":
        index_lists = [
            name for name, kind in zip(names, types, strict=True) if kind == "List[Optional[Tensor]]"
        ]
        on_host = (*_HOST_ARGUMENTS.get(name, ()), *index_lists)
        places = [place for place, kind in enumerate(types) if kind == "Tensor"]
        if len(places) > 1 and not _torch.takes_numbers_as_tensors(op):
            compute = partial(_with_numbers_as_tensors, compute, places)
    else:
        # Only the op itself knows which of its tensors belong on the host.
        on_host = names
    written = [
        argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write
    ]
    if op.namespace == "aten" and "backward" not in name:
        written += [name for name in names if name in _UNDECLARED_WRITES]
    needs_values = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
    judged = op if op.namespace == "aten" else None
    return Plan(
        name, compute, names, frozenset(written), frozenset(on_host), needs_values, draws=draws, op=judged
    )


def _multiply_widened(
    product: Function, functional: Function, in_place: bool, /, *args: Any, **kwargs: Any
) -> Any:
    """Most CPUs have no fast product of halves."""
    dtype = args[0].dtype
    if dtype not in _HALVES or any(
        isinstance(value, Tensor) and value.dtype != dtype for value in (*args, *kwargs.values())
    ):
        return product(*args, **kwargs)
    scales = {name: value for name, value in kwargs.items() if name != "out"}
    result = functional(*(value.float() if isinstance(value, Tensor) else value for value in args), **scales)
    target = args[0] if in_place else kwargs.get("out")
    if target is None:
        return result.to(dtype)
    if target.shape == result.shape:
        return target.copy_(result)
    if in_place or target.numel():
        # torch has its own error or warning for a target of another shape.
        return product(*args, **kwargs)
    return target.resize_(result.shape).copy_(result)


def _multiply_into_dtype(product: Function, /, *args: Any, **scales: Any) -> Any:
    *tensors, dtype = args
    left, right = (tensor.dtype for tensor in tensors[-2:])
    if left != right or not (dtype == left or (left in _HALVES and dtype == torch.float32)):
        raise RuntimeError(
            f"out_dtype must be the operands', or float32 for halves; got {dtype} for {left} and {right}"
        )
    return product(
        *(tensor.float() if tensor.dtype in _HALVES else tensor for tensor in tensors), **scales
    ).to(dtype)


def _count_any_dtype(histc: Function, values: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """The npu also counts integers, and gives the counts their dtype."""
    out = kwargs.get("out")
    is_integer = not (values.is_floating_point() or values.is_complex() or values.dtype == torch.bool)
    if not is_integer or (out is not None and out.dtype != values.dtype):
        return histc(values, *args, **kwargs)
    counts = torch.histc(values.double(), *args)
    return counts.to(values.dtype) if out is None else out.resize_(counts.shape).copy_(counts)


def _with_numbers_as_tensors(compute: Function, places: list[int], /, *args: Any, **kwargs: Any) -> Any:
    """The scalar in `x % 2` reaches a Python kernel as a number, which most overloads do not take back."""
    for place in places:
        if place < len(args) and type(number := args[place]) in _WIDEST:
            other = next((value for value in args if isinstance(value, Tensor)), number)
            scalar = torch.tensor(number, dtype=_WIDEST[type(number)], device="cpu")
            promoted = torch.result_type(other, number)
            if torch.result_type(other, scalar) != promoted:
                scalar = scalar.to(promoted)
            args = (*args[:place], scalar, *args[place + 1 :])
    return compute(*args, **kwargs)
