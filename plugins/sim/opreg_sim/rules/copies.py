"""Copies, casts and transfers, and the memory formats that they are asked for."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from opreg_sim.rules import scope
from opreg_sim.rules.calls import Examined, Finding, dtype_name
from opreg_sim.rules.operands import too_many_dimensions
from opreg_sim.rules.table import DTYPE, MOST_DIMENSIONS, rows_for
from opreg_sim.rules.vendor_errors import kernel_error
from opreg_sim.rules.verdicts import remark

COPIES = ("aten::_to_copy", "aten::copy_", "aten::clone", "aten::contiguous")
CHANNELS_LAST = frozenset({torch.channels_last, torch.channels_last_3d})
FLOAT8 = frozenset({torch.float8_e4m3fn, torch.float8_e5m2})

_LAYOUT_ERRORS = {
    "aten::_to_copy": "Only contiguous_format or preserve_format is supported",
    "aten::empty.memory_format": "Only c10::MemoryFormat::Contiguous is supported",
    "aten::contiguous": "only supported contiguous memory format",
}


def wrong_layout(examined: Examined) -> Iterator[Finding]:
    asked = examined.arguments.get("memory_format")
    if asked not in CHANNELS_LAST or examined.name not in _LAYOUT_ERRORS:
        return
    # torch's composites and derivatives ask for the layout that they find, and the CPU's kernels pass one on
    # where the chip's don't.
    if scope.is_called_by_autograd():
        return
    if examined.name == "aten::contiguous" and _has_channels_innermost(examined.arguments["self"]):
        return
    yield Finding(
        f"Argument 'memory_format' is {asked}, which the npu does not have.",
        _LAYOUT_ERRORS[examined.name],
        "Leave it out: the npu chooses its own layouts.",
    )


def _has_channels_innermost(tensor: Tensor) -> bool:
    return tensor.dim() >= 4 and tensor.stride(1) <= tensor.stride(-1)


def broken_copy(examined: Examined, series: str) -> Iterator[Finding]:
    name, arguments, call = examined.name, examined.arguments, examined.call
    is_new = name != "aten::copy_"
    source = arguments["self" if is_new else "src"]
    if not isinstance(source, Tensor) or not source.numel():
        return
    from_, to = ("Argument 'self'", "The result") if is_new else ("Argument 'src'", "Argument 'self'")
    starts = examined.is_on_npu(source)
    arrives = not call.leaves_device if is_new else examined.is_on_npu(arguments["self"])
    dtype = arguments.get("dtype") or arguments["self"].dtype
    if is_cast := starts and arrives and dtype != source.dtype:
        yield from _broken_cast(name, {from_: source.dtype, to: dtype}, series)
    if max(source.dim(), arguments["self"].dim()) <= MOST_DIMENSIONS:
        return
    target = examined.rehearse() if is_new else arguments["self"]
    sides = [(from_, source)] * starts + [(to, target)] * arrives
    is_transfer = len(sides) == 1 or any(tensor.device != call.target for tensor, _ in call.views)
    if is_transfer and not is_cast:
        # A transfer needs a kernel only to rearrange the data.
        sides = [(what, tensor) for what, tensor in sides if not tensor.is_contiguous()]
    for what, tensor in sides if target is not source else ():
        yield from too_many_dimensions(examined, what, tensor, rows_for("aten::copy_", series))


def _broken_cast(name: str, sides: dict[str, torch.dtype], series: str) -> Iterator[Finding]:
    rows = [row for row in rows_for("aten::_to_copy", series) if row.rule == DTYPE]
    for what, dtype in sides.items():
        listed = any(dtype_name(dtype) in row.values for row in rows)
        if listed or (dtype in FLOAT8 and series in ("910B", "910_93")):
            problem = f"{what} is {dtype_name(dtype)}, which the kernel that casts does not take."
            yield Finding(problem, kernel_error(name, dtype), "Convert on the host: x.cpu().to(dtype).npu().")


def is_download(examined: Examined) -> bool:
    return examined.name in COPIES and examined.call.leaves_device


def is_altered(examined: Examined) -> bool:
    """Whether the chip does something other than what the call asks."""
    if examined.name == "aten::clone":
        return examined.arguments.get("memory_format") in CHANNELS_LAST
    asked = examined.arguments.get
    return (
        examined.name == "aten::_to_copy"
        and asked("dtype") == torch.float64 != asked("self").dtype  # type: ignore[union-attr]
        and asked("device") is None
        and asked("layout") is None
        # Autograd brings a gradient to its tensor's dtype by such a cast, and relies on it.
        and not scope.is_called_by_autograd()
    )


def alter(examined: Examined) -> None:
    options = examined.call.kwargs
    if examined.name == "aten::clone":
        examined.rehearse()
        options["memory_format"] = torch.contiguous_format
        return
    options["dtype"] = torch.float32
    remark(
        examined.name,
        "A cast that names only the dtype float64 gives float32.",
        quote="Device do not support double dtype",
        cure='For a real double, name the device too: x.to("npu", torch.float64).',
    )
