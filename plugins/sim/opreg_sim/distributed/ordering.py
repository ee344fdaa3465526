"""HCCL runs a group's calls in order, and gloo side by side. So a call waits for others on its memory."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from opreg_sim.distributed import _torch


def wait_for_turn(group: Any, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if (done := _last_calls(tensor).get(_torch.unboxed(group))) is not None:
            done.wait()


def occupy(group: Any, tensors: Iterable[Tensor], work: Any) -> None:
    # Keeping the Work itself would keep its tensors alive.
    done = threading.Event()
    _torch.host_future(_torch.Work.unbox(work)).add_done_callback(lambda _: done.set())
    for tensor in tensors:
        _last_calls(tensor)[_torch.unboxed(group)] = done


def _last_calls(tensor: Tensor) -> dict[Any, threading.Event]:
    calls: dict[Any, threading.Event] = vars(tensor.untyped_storage()).setdefault("opreg_last_calls", {})
    return calls
