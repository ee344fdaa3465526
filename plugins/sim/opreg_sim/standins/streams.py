"""`torch.npu`'s streams and events. Work is done at once and in order, so they have little to do."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch

from opreg_sim import _torch
from opreg_sim.device import capturing, indices
from opreg_sim.device.capturing import Capture, Progress, StreamKey
from opreg_sim.rules import capture as rules
from opreg_sim.rules.verdicts import forbid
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
        _wait_for_stream(self, "Stream.query")
        return True

    def synchronize(self) -> None:
        _wait_for_stream(self, "Stream.synchronize")

    def is_capturing(self) -> bool:
        return capturing.is_captured(_key(self))

    def wait_stream(self, stream: torch.Stream) -> None:
        """Whatever that stream was given is done, or waits for an event that only the host can record."""
        _join(self, _Record.of(stream))

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        block = StreamContext(self)
        block.__enter__()
        capturing.current.outer.append(block)
        return self

    def __exit__(self, *error: object) -> None:
        capturing.current.outer.pop().__exit__()

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} npu_stream={self.stream_id:#x}>"


_DEFAULTS = tuple(Stream(stream_id=0, device_index=device.index) for device in indices.DEVICES)


class _Record(NamedTuple):
    """Where and when an event was recorded."""

    stream: StreamKey
    time: float
    capture: ref[Capture] | None
    progress: Progress | None

    @staticmethod
    def of(stream: torch.Stream | None) -> _Record:
        key, active = _key(stream), capturing.active
        if active is None or active.is_update:
            return _Record(key, time.perf_counter(), None, None)
        return _Record(key, time.perf_counter(), ref(active), active.progress_of(key))

    @property
    def is_captured(self) -> bool:
        """Whether it is a point of the capture that is under way."""
        made_in = self.capture and self.capture()
        return self.progress is not None and made_in is not None and made_in is capturing.active


# Each event's last record. torch's own events have no room for that.
_records: WeakKeyDictionary[torch.Event, _Record] = WeakKeyDictionary()


def _key(stream: torch.Stream | None) -> StreamKey:
    return capturing.current_key() if stream is None else (stream.device_index, stream.stream_id)


def _join(stream: torch.Stream | None, record: _Record | None) -> None:
    if record is not None and record.is_captured:
        assert capturing.active is not None and record.progress is not None
        capturing.active.join(_key(stream), record.progress)


def _wait_for_stream(stream: torch.Stream, subject: str) -> None:
    if capturing.is_captured(_key(stream)):
        problem = "The stream is being captured, so the host cannot wait for it or ask about it."
        rules.object_to(subject, problem, quote=rules.STREAM_IS_CAPTURED, cure=rules.OUTSIDE)
    capture.wait_for_stream(_key(stream))


def _require_uncaptured(subject: str, *events: torch.Event) -> None:
    if any(event in _records and _records[event].is_captured for event in events):
        problem = (
            "The event was recorded in the graph that is being captured, so the host cannot ask about it."
        )
        rules.object_to(subject, problem, quote=rules.EVENT_IS_CAPTURED, cure=rules.OUTSIDE)


def _wait_for_event(event: torch.Event, subject: str) -> None:
    _require_uncaptured(subject, event)
    if event in _records:
        capture.wait_for_stream(_records[event].stream)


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
        _records[self] = _Record.of(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        """What came before the record is done."""
        _join(stream, _records.get(self))

    def query(self) -> bool:
        _wait_for_event(self, "Event.query")
        return True

    def synchronize(self) -> None:
        _wait_for_event(self, "Event.synchronize")

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds between two records, by the host's clock."""
        _require_uncaptured("Event.elapsed_time", self, end_event)
        if not (_torch.is_timed(self) and _torch.is_timed(end_event)):
            forbid("Event.elapsed_time", "Both events must be created with enable_timing=True to be timed.")
        if self not in _records or end_event not in _records:
            forbid("Event.elapsed_time", "Both events must be recorded before they are timed.")
        return (_records[end_event].time - _records[self].time) * 1e3


class ExternalEvent:
    """Lets the host hold a replay up at one point, until it has updated the tasks that follow."""

    def __init__(self) -> None:
        self._signal = capture.Signal()

    def record(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Change(self._signal, is_set=True), _key(stream))

    def reset(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Change(self._signal, is_set=False), _key(stream))

    def wait(self, stream: Stream | None = None) -> None:
        capture.submit(capture.Wait(self._signal), _key(stream))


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
        capturing.current.streams[index] = ours


def current_stream(device: DeviceLike = None) -> Stream:
    index = require_device(device)
    selected: Stream = capturing.current.streams.get(index, _DEFAULTS[index])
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
