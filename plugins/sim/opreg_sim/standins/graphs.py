"""`torch.npu`'s graphs: capture, replay, and the update of a group of tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import Any

from opreg_sim.device import capturing
from opreg_sim.device.capturing import Capture, current_key
from opreg_sim.device.recording import Task
from opreg_sim.rules import capture as rules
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

_TRAINING = ("npu::npu_fusion_attention_v3", "npu::npu_fusion_attention_grad_v3")
# The ops that `NPUGraph.update` reaches, and the positional arguments that it changes besides any keyword.
_UPDATABLE = {
    "atb::_npu_paged_attention": ("context_lens",),
    "atb::npu_multi_head_latent_attention.out": ("context_lens",),
    **{f"npu::npu_fused_infer_attention_score{form}": () for form in ("", ".out", "_v2", "_v2.out")},
    **{name + form: ("actual_seq_qlen", "actual_seq_kvlen") for name in _TRAINING for form in ("", ".out")},
}
_END, _UPDATE = "NPUGraph.capture_end", "NPUGraph.update"

_pools = count(1)


@dataclass(eq=False)
class TaskGroup:
    """Steps of a graph that can be replaced as one."""

    steps: list[Any]

    def run(self) -> None:
        for step in self.steps:
            step.run()


# The group that is being updated, and what is to replace its steps.
_updating: tuple[TaskGroup, Capture] | None = None


def graph_pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


def is_current_stream_capturing() -> bool:
    return capturing.is_captured()


class NPUGraph:
    def __init__(self) -> None:
        self.auto_dispatch_capture = False
        self._pool = graph_pool_handle()
        self._capture: Capture | None = None
        self._steps: list[Any] | None = None
        self._has_failed = False
        self._updated = capture.Signal()

    def capture_begin(self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global") -> None:
        if self._steps is not None:
            problem, cure = "This NPUGraph holds a capture already.", "Call reset(), or make a new one."
            rules.forbid(rules.BEGIN, problem, quote="already owns a captured graph", cure=cure)
        _require_idle(rules.BEGIN)
        rules.check_begin(capture_error_mode)
        capture.wait_for_device()
        self._capture, self._has_failed = Capture(capture_error_mode), False
        capture.start(self._capture)
        self._pool = pool or self._pool

    def capture_end(self) -> None:
        ended = self._capture
        if ended is None:
            rules.forbid(_END, "It needs a capture_begin() on the same NPUGraph.")
        # Whatever follows, the process must be able to capture again.
        capture.stop(ended)
        if not self._has_failed and current_key() != ended.stream:
            problem, cure = "The current stream is not the capture's.", "Select that stream again first."
            rules.object_to(_END, problem, quote="same stream it began on", cure=cure)
        self._capture = None
        if self._has_failed:
            return
        if ended.group_start is not None:
            rules.forbid(
                _END, "The capture ended inside a task group.", cure="Call graph_task_group_end() first."
            )
        if ended.has_loose_ends():
            problem = "A side stream joined the capture, and its last work was not waited for."
            cure = "Call wait_stream(side) on the capture's stream before the end."
            rules.object_to(_END, problem, quote=rules.STREAM_IS_UNJOINED, cure=cure)
        self._steps = ended.steps

    def replay(self) -> None:
        if capture.is_recorded(current_key()):
            problem = "A graph cannot be replayed while one is being captured or updated."
            quote = f'during NPU graph capture" or "{rules.STREAM_IS_CAPTURED}'
            rules.leave_out("NPUGraph.replay", problem, quote=quote, cure=rules.OUTSIDE)
            return
        steps = self._captured("NPUGraph.replay")
        if self.auto_dispatch_capture and any(updatable := list(map(_is_updatable, steps))):
            # As on the hardware, update() may follow the replay that it is meant for.
            gate = [capture.Wait(self._updated, is_impatient=True), capture.Change(self._updated, False)]
            first = updatable.index(True)
            steps = [*steps[:first], *gate, *steps[first:]]
        capture.launch(steps)

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Give the attention tasks new lengths or keywords: one mapping for each task, or one for all."""
        if not self.auto_dispatch_capture:
            rules.forbid(_UPDATE, "It needs a graph that was captured with auto_dispatch_capture=True.")
        tasks = list(filter(_is_updatable, self._captured(_UPDATE)))
        updates = list(cpu_update_input) * (len(tasks) if len(cpu_update_input) == 1 else 1)
        if len(updates) != len(tasks):
            rules.forbid(
                _UPDATE, f"The graph has {len(tasks)} tasks to update, but got {len(updates)} inputs."
            )
        # All are checked before any is changed.
        changed = [_updated(task, update) for task, update in zip(tasks, updates, strict=True)]
        for task, new in zip(tasks, changed, strict=True):
            task.args, task.kwargs = new.args, new.kwargs
        capture.submit(capture.Change(self._updated, is_set=True), current_key())

    def reset(self) -> None:
        if self._capture is not None:
            capture.stop(self._capture)
        self._capture = self._steps = None
        self._updated = capture.Signal()

    def pool(self) -> tuple[int, int]:
        return self._pool

    def _captured(self, subject: str) -> list[Any]:
        if self._steps is None:
            problem, cure = "This NPUGraph holds no successful capture.", "Capture into it first."
            rules.forbid(subject, problem, quote="without a preceding successful capture", cure=cure)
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
        self._pool, self._mode = pool, capture_error_mode
        self._on_stream = StreamContext(Stream() if stream is None else stream)
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        with ExitStack() as unless_begun:
            unless_begun.enter_context(self._on_stream)
            self.npu_graph.capture_begin(self._pool, capture_error_mode=self._mode)
            unless_begun.pop_all()

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        # The block's own error is the one to see.
        self.npu_graph._has_failed = kind is not None
        try:
            self.npu_graph.capture_end()
        finally:
            self._on_stream.__exit__()


def graph_task_group_begin(stream: Stream) -> None:
    active = capturing.active
    if active is None or active.is_update or active.group_start is not None:
        rules.forbid(
            "graph_task_group_begin", "A task group must begin during a capture, and outside any other group."
        )
    active.group_start = len(active.steps)


def graph_task_group_end(stream: Stream) -> TaskGroup:
    active = capturing.active
    if active is None or active.group_start is None:
        rules.forbid("graph_task_group_end", "It needs a graph_task_group_begin().")
    start, active.group_start = active.group_start, None
    group = TaskGroup(active.steps[start:])
    active.steps[start:] = [group]
    return group


def graph_task_update_begin(stream: Stream, handle: TaskGroup) -> None:
    global _updating
    if not isinstance(handle, TaskGroup):
        problem = f"Its handle must come from graph_task_group_end(), got {type(handle).__name__}."
        rules.forbid("graph_task_update_begin", problem)
    _require_idle("graph_task_update_begin")
    _updating = handle, Capture(is_update=True)
    capture.start(_updating[1])


def graph_task_update_end(stream: Stream) -> None:
    global _updating
    if _updating is None:
        rules.forbid("graph_task_update_end", "It needs a graph_task_update_begin().")
    (group, update), _updating = _updating, None
    if capturing.active is not update:
        # One of its calls has raised, so the group stays as it was.
        return
    capture.stop(update)
    if _op_names(update.steps) != _op_names(group.steps):
        rules.forbid(
            "graph_task_update_end",
            f"An update must call the same ops as its task group, {_op_names(group.steps)}, "
            f"but called {_op_names(update.steps)}.",
        )
    group.steps = update.steps


def _require_idle(subject: str) -> None:
    if capturing.active is not None:
        problem = "A graph is being captured or updated already."
        rules.forbid(subject, problem, quote=rules.STREAM_IS_CAPTURED, cure="End that first.")


def _is_updatable(step: Any) -> bool:
    if not (isinstance(step, Task) and step.plan.name in _UPDATABLE):
        return False
    return not (step.plan.name.startswith(_TRAINING) and step.argument("input_layout") == "BNSD")


def _updated(task: Task, update: Mapping[str, Any]) -> Task:
    """As with the vendor, a name that the call was not given is passed over."""
    given = [name for name in (*_UPDATABLE[task.plan.name], *task.kwargs) if task.argument(name) is not None]
    return task.with_arguments({name: update[name] for name in given if update.get(name) is not None})


def _op_names(steps: list[Any]) -> list[str]:
    return [step.plan.name for step in steps if isinstance(step, Task)]
