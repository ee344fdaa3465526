"""What a capture refuses of calls that never reach the device as one op: generators, and `lstm_cell`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakSet

import torch
from torch.library import Library

from opreg_sim import _torch
from opreg_sim.device import capturing
from opreg_sim.device.randomness import DeviceGenerator, generators
from opreg_sim.rules import capture as rules
from opreg_sim.rules.table import series_of
from opreg_sim.state import current_chip

_OFFSETS = ("get_offset", "set_offset")
_GUARDED = ("seed", "clone_state", *_OFFSETS)

# They are the CPU's kind, so they do not know their device.
_on_npu: WeakSet[torch.Generator] = WeakSet(generators)
_lstm_cell = _torch.composite_kernel(torch.ops.aten.lstm_cell.default)
_libraries: list[Library] = []


def install() -> None:
    _torch.extend_builtin(torch.Generator, {name: _guarded(vars(torch.Generator)[name]) for name in _GUARDED})
    for name in _OFFSETS:
        setattr(DeviceGenerator, name, _guarded(vars(DeviceGenerator)[name]))
    _torch.watch_construction(torch.Generator, _note_generator)
    aten = Library("aten", "IMPL")
    _libraries.append(aten)
    for key in (_torch.AUTOGRAD_KEY, _torch.DEVICE_KEY):
        aten.impl("lstm_cell", _checked_lstm_cell, key)


def _check_generator(subject: str) -> None:
    if capturing.is_captured():
        problem = "An npu's generator allows that only while no graph is being captured."
        rules.object_to(subject, problem, quote="during NPU graph capture", cure=rules.OUTSIDE)


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(self: torch.Generator, /, *args: Any, **kwargs: Any) -> Any:
        if self not in _on_npu:
            return method(self, *args, **kwargs)
        _check_generator(f"Generator.{method.__name__}")
        result = method(self, *args, **kwargs)
        if isinstance(result, torch.Generator):
            _on_npu.add(result)
        return result

    return _torch.break_graphs_at(guarded)


def _note_generator(generator: torch.Generator, device: Any = "cpu") -> None:
    if torch.device(device).type == "npu":
        _check_generator("torch.Generator")
        _on_npu.add(generator)


@_torch.hide_from_dynamo
def _checked_lstm_cell(tensor: torch.Tensor, /, *args: Any) -> Any:
    if capturing.is_captured() and _torch.is_plain(tensor) and series_of(current_chip()) != "950":
        rules.refuse_legacy_kernel(
            "aten::lstm_cell", cure="Write the cell out with linear, sigmoid and tanh."
        )
    return _lstm_cell(tensor, *args)
