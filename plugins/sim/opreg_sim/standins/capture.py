"""The only work that is not done at once: a graph being recorded, and a replay that waits for an event."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from opreg_sim.device import capturing, recording
from opreg_sim.device.capturing import Capture, StreamKey, current_key
from opreg_sim.device.execution import Call, observer
from opreg_sim.rules import capture as rules


@dataclass(eq=False)
class Signal:
    """The state of an external event."""

    is_set: bool = False


@dataclass(frozen=True)
class Wait:
    """A step that holds a replay up until a signal is set. An impatient one gives way to any stream's call."""

    signal: Signal
    is_impatient: bool = False

    def run(self) -> None:
        """Waiting is the queue's job."""


@dataclass(frozen=True)
class Change:
    """A step that sets or clears a signal."""

    signal: Signal
    is_set: bool

    def run(self) -> None:
        self.signal.is_set = self.is_set


# The steps that replays have still to run, by the id of their stream.
_queues: dict[int, deque[Any]] = {}
_lock = threading.RLock()


def start(capture: Capture) -> None:
    capturing.active = capture
    _update_observer()


def stop(capture: Capture | None) -> None:
    if capturing.active is capture:
        capturing.active = None
        _update_observer()


def is_recorded(stream: StreamKey) -> bool:
    return capturing.active is not None and capturing.active.takes(stream)


def launch(steps: list[Any]) -> None:
    stream = current_key()[1]
    with _lock:
        _drain(stream, patiently=False)
        _queues[stream] = deque(steps)
        _drain(stream, patiently=True)


def submit(step: Wait | Change, stream: StreamKey) -> None:
    """Record a step, or else run it and go on with the replays that waited for it."""
    if capturing.active is not None and capturing.active.takes(stream):
        capturing.active.add(step, stream)
        return
    step.run()
    for waiting in list(_queues):
        _drain(waiting, patiently=True)


def wait_for_stream(stream: StreamKey) -> None:
    if not is_recorded(stream):
        _catch_up(stream)


def wait_for_device() -> None:
    if (capture := capturing.active) is not None and (capture.is_this_threads or not capture.is_update):
        problem = "The device cannot be synchronized while a graph is being captured."
        rules.leave_out("torch.npu.synchronize", problem, quote=rules.STREAM_IS_CAPTURED, cure=rules.OUTSIDE)
    for stream in list(_queues):
        _drain(stream, patiently=False)


def _catch_up(*streams: StreamKey) -> None:
    with _lock:
        for waiting, steps in list(_queues.items()):
            if steps[0].is_impatient or any(waiting == number for _, number in streams):
                _drain(waiting, patiently=False)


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
    observer.intercept = _intercept if capturing.active is not None or _queues else None


def _intercept(call: Call) -> Any:
    stream = current_key(call.target.index)
    if (capture := capturing.active) is not None:
        if capture.takes(stream):
            return _record(call, capture, stream)
        rules.check_beside(call, capture)
    _catch_up(stream, current_key())
    return call.compute()


def _record(call: Call, capture: Capture, stream: StreamKey) -> Any:
    try:
        if not (recording.is_task(call) and rules.may_record(call, capture)):
            return call.compute()
        task = recording.record(call)
    except BaseException:
        # No block ends an update, so after an error it would go on swallowing calls.
        if capture.is_update:
            stop(capture)
        raise
    capture.add(task, stream)
    return task.results
