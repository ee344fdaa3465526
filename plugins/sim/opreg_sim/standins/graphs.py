"""`torch.npu`'s graphs: capture, replay, and the update of a group of tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from opreg_sim.device.recording import Recorder, Task
from opreg_sim.errors import CaptureError
from opreg_sim.standins import capture
from opreg_sim.standins.streams import Stream, StreamContext

__all__ = [
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "is_current_stream_capturing",
]

# The ops whose lengths `NPUGraph.update` can change.
_UPDATABLE = ("atb::_npu_paged_attention", "atb::npu_multi_head_latent_attention.out")

_pools = count(1)


@dataclass(eq=False)
class TaskGroup:
    """Steps of a graph that can be replaced as one."""

    steps: list[Any]

    def run(self) -> None:
        for step in self.steps:
            step.run()


@dataclass
class _Open:
    """What has begun and not ended."""

    capturing: Recorder | None = None
    group_start: int | None = None
    updating: TaskGroup | None = None


_open = _Open()


def graph_pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


def is_current_stream_capturing() -> bool:
    return _open.capturing is not None


class NPUGraph:
    def __init__(self) -> None:
        self.auto_dispatch_capture = False
        self._pool = graph_pool_handle()
        self._recorder: Recorder | None = None
        self._steps: list[Any] | None = None

    def capture_begin(self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global") -> None:
        if self._steps is not None:
            raise CaptureError("This NPUGraph holds a capture already. Call reset(), or make a new one.")
        if capture.recorder is None:
            capture.wait_for_device()
        self._recorder = _open.capturing = capture.start_recording()
        self._pool = pool or self._pool

    def capture_end(self) -> None:
        if self._recorder is None:
            raise CaptureError("capture_end() needs a capture_begin() on the same NPUGraph.")
        group_is_open = _open.group_start is not None
        self._recorder = _open.capturing = _open.group_start = None
        steps = capture.stop_recording()
        if group_is_open:
            raise CaptureError("The capture ended inside a task group. Call graph_task_group_end() first.")
        self._steps = steps

    def replay(self) -> None:
        steps = self._captured()
        if capture.recorder is not None:
            raise CaptureError("A graph cannot be replayed while one is being captured or updated.")
        capture.launch(steps)

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Give the paged attention tasks new `context_lens`: one mapping for each, or one for all."""
        if not self.auto_dispatch_capture:
            raise CaptureError("update() needs a graph that was captured with auto_dispatch_capture=True.")
        tasks = [step for step in self._captured() if isinstance(step, Task) and step.plan.name in _UPDATABLE]
        updates = list(cpu_update_input) * (len(tasks) if len(cpu_update_input) == 1 else 1)
        if len(updates) != len(tasks):
            raise CaptureError(f"The graph has {len(tasks)} tasks to update, but got {len(updates)} inputs.")
        for task, update in zip(tasks, updates, strict=True):
            if (lengths := update.get("context_lens")) is not None:
                task.replace_lengths("context_lens", lengths)

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    def _captured(self) -> list[Any]:
        if self._steps is None:
            raise CaptureError("This NPUGraph holds no successful capture.")
        return self._steps


class graph:
    """Captures a block into an `NPUGraph`."""

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: tuple[int, int] | None = None,
        stream: Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        self.npu_graph = npu_graph
        self._pool = pool
        self._on_stream = StreamContext(Stream() if stream is None else stream)
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        self.npu_graph.capture_begin(self._pool)
        self._on_stream.__enter__()

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._on_stream.__exit__()
        if kind is not None:
            _open.group_start = None
        self.npu_graph.capture_end()
        if kind is not None:
            self.npu_graph.reset()


def graph_task_group_begin(stream: Stream) -> None:
    if _open.capturing is None or _open.group_start is not None:
        raise CaptureError("A task group must begin during a capture, and outside any other group.")
    _open.group_start = len(_open.capturing.steps)


def graph_task_group_end(stream: Stream) -> TaskGroup:
    if _open.capturing is None or _open.group_start is None:
        raise CaptureError("graph_task_group_end() needs a graph_task_group_begin().")
    steps, start, _open.group_start = _open.capturing.steps, _open.group_start, None
    group = TaskGroup(steps[start:])
    steps[start:] = [group]
    return group


def graph_task_update_begin(stream: Stream, handle: TaskGroup) -> None:
    if not isinstance(handle, TaskGroup):
        raise CaptureError(f"handle must come from graph_task_group_end(), got {type(handle).__name__}.")
    capture.start_recording()
    _open.updating = handle


def graph_task_update_end(stream: Stream) -> None:
    group = _open.updating
    if group is None:
        raise CaptureError("graph_task_update_end() needs a graph_task_update_begin().")
    _open.updating = None
    steps = capture.stop_recording()
    if _op_names(steps) != _op_names(group.steps):
        raise CaptureError(
            f"An update must call the same ops as its task group, {_op_names(group.steps)}, "
            f"but called {_op_names(steps)}."
        )
    group.steps = steps


def _op_names(steps: list[Any]) -> list[str]:
    return [step.plan.name for step in steps if isinstance(step, Task)]
