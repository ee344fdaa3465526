"""`torch.npu`'s streams and events. Work is done at once and in order, so they have little to do."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import torch

from opreg_sim import _torch
from opreg_sim.device import indices
from opreg_sim.errors import SimulatorError
from opreg_sim.standins import capture
from opreg_sim.standins.runtime import DeviceLike, require_device

__all__ = [
    "Event",
    "ExternalEvent",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
]

_ids = count(1)


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> Stream:
        index = identity["device_index"] if "device_index" in identity else require_device(device)
        number = identity["stream_id"] if identity else next(_ids)
        return super().__new__(cls, stream_id=number, device_index=index, device_type=_torch.DEVICE_TYPE)

    def __init__(self, device: DeviceLike = None, priority: int = 0, **identity: int) -> None:
        self.priority = priority
        self.npu_stream = self.stream_id

    def query(self) -> bool:
        self.synchronize()
        return True

    def synchronize(self) -> None:
        capture.wait_for_stream(self.stream_id)

    def is_capturing(self) -> bool:
        return capture.recorder is not None and self == current_stream()

    def wait_stream(self, stream: torch.Stream) -> None:
        """Whatever that stream was given is done, or waits for an event that only the host can record."""

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        block = StreamContext(self)
        block.__enter__()
        capture.current.outer.append(block)
        return self

    def __exit__(self, *error: object) -> None:
        capture.current.outer.pop().__exit__()

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} npu_stream={self.stream_id:#x}>"


_DEFAULTS = tuple(Stream(stream_id=0, device_index=device.index) for device in indices.DEVICES)


# Where and when each event was last recorded. torch's own events have no room for that.
_records: WeakKeyDictionary[torch.Event, tuple[torch.Stream, float]] = WeakKeyDictionary()


class Event(torch.Event):
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Event:
        return super().__new__(cls, "npu", enable_timing=bool(enable_timing))

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.enable_timing = enable_timing

    def record(self, stream: torch.Stream | None = None) -> None:
        _records[self] = current_stream() if stream is None else stream, time.perf_counter()

    def wait(self, stream: torch.Stream | None = None) -> None:
        """What came before the record is done."""

    def query(self) -> bool:
        self.synchronize()
        return True

    def synchronize(self) -> None:
        if self in _records:
            _records[self][0].synchronize()

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds between two records, by the host's clock."""
        if not (_torch.is_timed(self) and _torch.is_timed(end_event)):
            raise SimulatorError("Both events must be created with enable_timing=True to be timed.")
        if self not in _records or end_event not in _records:
            raise SimulatorError("Both events must be recorded before they are timed.")
        return (_records[end_event][1] - _records[self][1]) * 1e3


class ExternalEvent:
    """Lets the host hold a replay up at one point, until it has updated the tasks that follow."""

    def __init__(self) -> None:
        self._signal = capture.Signal()

    def record(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Change(self._signal, is_set=True))

    def reset(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Change(self._signal, is_set=False))

    def wait(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Wait(self._signal))


class StreamContext:
    """Selects a stream and its device for a block. None selects nothing."""

    def __init__(self, stream_ctx: Stream | None) -> None:
        self.stream = stream_ctx
        self._outer: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        device = None if self.stream is None else self.stream.device
        self._outer.append((current_stream(device), current_stream()))
        set_stream(self.stream)

    def __exit__(self, *error: object) -> None:
        for outer in self._outer.pop():
            set_stream(outer)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        index = require_device(stream.device)
        indices.select(index)
        ours = stream if isinstance(stream, Stream) else Stream(index, stream_id=stream.stream_id)
        capture.current.streams[index] = ours


def current_stream(device: DeviceLike = None) -> Stream:
    index = require_device(device)
    selected: Stream = capture.current.streams.get(index, _DEFAULTS[index])
    return selected


def default_stream(device: DeviceLike = None) -> Stream:
    return _DEFAULTS[require_device(device)]


def serve_generic_classes() -> None:
    """Give `torch.Stream` and `torch.Event` these methods on the npu, where a guard in C++ would serve them."""
    for ours, generic in ((Stream, torch.Stream), (Event, torch.Event)):
        names = (vars(ours).keys() & vars(generic).keys()) - {"__doc__", "__new__", "__repr__"}
        methods = {name: _on_npu(vars(ours)[name], otherwise=vars(generic)[name]) for name in names}
        _torch.extend_builtin(generic, methods)


def _on_npu(method: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(otherwise)
    def either(self: torch.Stream | torch.Event, /, *args: Any, **kwargs: Any) -> Any:
        return (method if self.device.type == "npu" else otherwise)(self, *args, **kwargs)

    return either


ACCELERATOR_ANSWERS: dict[str, Callable[..., Any]] = {"getStream": current_stream, "setStream": set_stream}
