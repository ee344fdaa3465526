"""The device's kernels of the `c10d::` ops, where Python's calls, DDP, FSDP and DTensor all arrive."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from torch import Tensor
from torch.library import Library

from opreg_sim._torch import (
    DEVICE_KEY,
    below_callers_modes,
    hide_from_dynamo,
    no_torch_function,
    tree_leaves,
    tree_map_only,
)
from opreg_sim.device.execution import Call, observer
from opreg_sim.device.plans import Plan
from opreg_sim.distributed import _torch, coalescing, reductions
from opreg_sim.distributed.backend import host_group_of
from opreg_sim.distributed.collective import ORIGINAL, Collective

_libraries: list[Library] = []


def register() -> None:
    library = Library("c10d", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        # torch warns of each kernel that is replaced.
        warnings.simplefilter("ignore")
        for op in _torch.device_collectives():
            library.impl(op, partial(_communicate, Collective(op)), DEVICE_KEY)
    _torch.Work.result = _then(_torch.Work.result, _on_device)
    _torch.Work.get_future = _then(_torch.Work.get_future, _future_on_device)


@hide_from_dynamo
def _communicate(collective: Collective, /, *args: Any) -> Any:
    place, names, factor = collective.group_place, collective.names, None
    with no_torch_function(), below_callers_modes():
        if collective.reduces:
            kind = args[place + 1].op()
            for tensor in tree_leaves(args[0]):
                reductions.check(collective.op.name(), kind, tensor.dtype)
            factor = reductions.factor_of(kind)
            factor = factor.item() if isinstance(factor, Tensor) else factor
        intercept = observer.intercept
        compute = partial(collective.start if intercept is None else collective.finish, factor)
        written = () if collective.name == "send" else names[:1]
        plan = Plan(collective.op.name(), compute, names, written, (), rehearse=collective.rehearse)
        call = Call(plan, (*args[:place], host_group_of(args[place]).boxed(), *args[place + 1 :]), {})
        for tensor, view in call.views:
            vars(view)[ORIGINAL] = tensor
        work = call.compute() if intercept is None else intercept(call)
    work = coalescing.taken_over(args[place], work)
    return (args[0], work) if _torch.returns_tensors(collective.op) else work


def _then(method: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(method)
    def converted(work: Any) -> Any:
        return convert(method(work))

    return converted


def _on_device(value: Any) -> Any:
    """gloo's results are the host views that it was given."""
    return tree_map_only(Tensor, lambda tensor: vars(tensor).get(ORIGINAL, tensor), value)


def _future_on_device(future: Any) -> Any:
    return future.then(lambda done: _on_device(done.value()))
