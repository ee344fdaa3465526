"""Which stream each thread has selected, and which streams belong to the capture that is under way."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any

from opreg_sim import state
from opreg_sim.device import indices

# The index of a device, and the id of one of its streams.
StreamKey = tuple[int, int]
# How many steps of each stream come before some point of a capture.
Progress = Counter[StreamKey]


class _Current(threading.local):
    def __init__(self) -> None:
        # By the index of their device.
        self.streams: dict[int, Any] = {}
        # The blocks that are open.
        self.outer: list[Any] = []


class Capture:
    """The steps of a graph, or of a task update, while they are being recorded."""

    def __init__(self, mode: str = "relaxed", *, is_update: bool = False) -> None:
        self.steps: list[Any] = []
        self.stream = current_key()
        self.mode = mode
        self.is_update = is_update
        self.group_start: int | None = None
        self._thread = threading.get_ident()
        self._members: dict[StreamKey, Progress] = {self.stream: Counter()}

    @property
    def is_this_threads(self) -> bool:
        return self._thread == threading.get_ident()

    def takes(self, stream: StreamKey) -> bool:
        """Whether work on a stream is recorded. Other work runs at once."""
        if self.is_update:
            return self.is_this_threads
        return stream in self._members or not state.settings().limits

    def add(self, step: Any, stream: StreamKey) -> None:
        self.steps.append(step)
        if stream in self._members:
            self._members[stream][stream] += 1

    def progress_of(self, stream: StreamKey) -> Progress | None:
        return self._members[stream].copy() if stream in self._members else None

    def join(self, stream: StreamKey, awaited: Progress) -> None:
        """A stream waits for a point of the capture. Its first wait is a step that others must wait for."""
        self._members[stream] = self._members.get(stream, Counter([stream])) | awaited

    def has_loose_ends(self) -> bool:
        awaited = self._members[self.stream]
        return any(awaited[stream] < own[stream] for stream, own in self._members.items())


current = _Current()
active: Capture | None = None


def current_key(index: int | None = None) -> StreamKey:
    index = indices.current() if index is None else index
    stream = current.streams.get(index)
    return index, 0 if stream is None else int(stream.stream_id)


def is_captured(stream: StreamKey | None = None) -> bool:
    """Whether a graph is being captured on a stream, by default the current one."""
    return active is not None and not active.is_update and active.takes(stream or current_key())
