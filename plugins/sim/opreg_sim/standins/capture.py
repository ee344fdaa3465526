"""The only work that is not done at once: a graph being recorded, and a replay that waits for an event."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from opreg_sim.device import indices
from opreg_sim.device.execution import Call, observer
from opreg_sim.device.recording import Recorder
from opreg_sim.errors import CaptureError


class _Current(threading.local):
    def __init__(self) -> None:
        # By the index of their device.
        self.streams: dict[int, Any] = {}
        # The blocks that are open.
        self.outer: list[Any] = []


@dataclass(eq=False)
class Signal:
    """The state of an external event."""

    is_set: bool = False


@dataclass(frozen=True)
class Wait:
    """A step that holds a replay up until a signal is set."""

    signal: Signal

    def run(self) -> None:
        """Waiting is the queue's job."""


@dataclass(frozen=True)
class Change:
    """A step that sets or clears a signal."""

    signal: Signal
    is_set: bool

    def run(self) -> None:
        self.signal.is_set = self.is_set


current = _Current()
recorder: Recorder | None = None
# The steps that replays have still to run, by the id of their stream.
_queues: dict[int, deque[Any]] = {}
_lock = threading.RLock()


def current_stream_id() -> int:
    stream = current.streams.get(indices.current())
    return 0 if stream is None else int(stream.stream_id)


def start_recording() -> Recorder:
    global recorder
    if recorder is not None:
        raise CaptureError("A graph is being captured or updated already. End that first.")
    recorder = Recorder()
    _update_observer()
    return recorder


def stop_recording() -> list[Any]:
    """The recorded steps. As on the hardware, recording them has changed no tensor."""
    global recorder
    assert recorder is not None
    stopped, recorder = recorder, None
    _update_observer()
    stopped.undo_writes()
    return stopped.steps


def launch(steps: list[Any]) -> None:
    stream = current_stream_id()
    with _lock:
        _drain(stream, patiently=False)
        _queues[stream] = deque(steps)
        _drain(stream, patiently=True)


def submit(step: Wait | Change) -> None:
    """Record a step, or else run it and go on with the replays that waited for it."""
    if recorder is not None:
        recorder.steps.append(step)
        return
    step.run()
    for stream in list(_queues):
        _drain(stream, patiently=True)


def wait_for_stream(stream: int) -> None:
    if recorder is None:
        _drain(stream, patiently=False)


def wait_for_device() -> None:
    if recorder is not None:
        raise CaptureError("The device cannot be synchronized while a graph is being captured.")
    for stream in list(_queues):
        _drain(stream, patiently=False)


def _drain(stream: int, *, patiently: bool) -> None:
    """Run a stream's steps. Where the hardware would wait for ever, an impatient caller goes on."""
    with _lock:
        steps = _queues.pop(stream, None)
        try:
            while steps:
                if patiently and isinstance(steps[0], Wait) and not steps[0].signal.is_set:
                    _queues[stream] = steps
                    return
                steps.popleft().run()
        finally:
            _update_observer()


def _update_observer() -> None:
    observer.intercept = recorder.record if recorder is not None else _after_replay if _queues else None


def _after_replay(call: Call) -> Any:
    _drain(current_stream_id(), patiently=False)
    return call.compute()
