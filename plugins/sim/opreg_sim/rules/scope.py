"""Whose call it is. The rules judge the program's own, and never the parts of what the chip runs as one kernel.

Kernels and stand-ins are plain torch code that knows nothing of the simulator, so only the stack can tell that
one of them is at work. It is read only for the rare call that may break a rule.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from opreg_sim import _torch
from opreg_sim.report import journal

# Whatever runs below these is a registered op's kernel or backward, a compiled graph, or printing.
_ENCLOSING = ("opreg_core._internal.binding.", *_torch.OWN_WORK_MODULES)
_DISPATCHING = ("opreg_sim.device.", "opreg_sim.rules.", "opreg_sim._torch")
# These pass the program's calls on.
_FORWARDING = ("torch.", *_DISPATCHING, "opreg_sim.standins.transfer", "opreg_sim.standins.tensor_types")
_NODES_KEPT = 2**16


class _Running(threading.local):
    whole_op: str | None = None


running = _Running()
# The numbers of autograd's nodes for such parts: the latest, and those before them.
_part_nodes: list[set[int]] = [set(), set()]


def run_unjudged(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run the parts of the op `name`. Neither they nor their backward are judged."""
    outer, first = running.whole_op, _torch.next_node_number()
    running.whole_op = outer or name
    try:
        return function(*args, **kwargs)
    finally:
        running.whole_op = outer
        if (end := _torch.next_node_number()) != first:
            _note_parts(first, end)


def is_programs_own(requires_grad: bool) -> bool:
    """Whether to judge the call that is being dispatched. If not, its backward is not judged either."""
    if running.whole_op is not None:
        return False
    if _is_called_by_program():
        return True
    if requires_grad and torch.is_grad_enabled():
        # Autograd has made the call's node already.
        end = _torch.next_node_number()
        _note_parts(end - 1, end)
    return False


def note_compiled_graph() -> None:
    """Such a graph holds the parts of whole ops and of portable kernels, which nothing tells from the rest."""
    journal.note_finding(
        "unjudged",
        "torch.compile",
        "The rules for torch's own ops do not look inside a compiled graph.",
        cure="Run once more with TORCH_COMPILE_DISABLE=1.",
    )


def is_called_by_autograd() -> bool:
    """By a derivative's formula, as against a hook or a checkpoint that runs during a backward."""
    caller = next((frame for frame in _frames() if not _module(frame).startswith(_DISPATCHING)), None)
    return caller is not None and _torch.starts_backward(caller)


def _is_called_by_program() -> bool:
    node = _torch.running_node_number()
    if any(node in numbers for numbers in _part_nodes) and is_called_by_autograd():
        return False
    modules = list(map(_module, _frames()))
    caller = next((name for name in modules if not name.startswith(_FORWARDING)), "")
    return not caller.startswith("opreg_") and not any(name.startswith(_ENCLOSING) for name in modules)


def _note_parts(first: int, end: int) -> None:
    if len(_part_nodes[0]) > _NODES_KEPT:
        _part_nodes[:] = set(), _part_nodes[0]
    _part_nodes[0].update(range(first, end))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    """With a dot at its end, so that a package's prefix matches the package too."""
    return f"{frame.f_globals.get('__name__')}."
