"""What HCCL reduces, and the factor of PREMUL_SUM."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.distributed import ProcessGroup, ReduceOp

from opreg_core import ArgumentError
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.rules.verdicts import refuse
from opreg_sim.state import settings

_KINDS: Any = ReduceOp.RedOpType
_BITWISE = {int(kind): kind.name for kind in (_KINDS.BAND, _KINDS.BOR, _KINDS.BXOR)}
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_DTYPES = (*_INTEGERS, torch.float16, torch.bfloat16, torch.float32)
_DTYPES_OF_950 = (*_DTYPES, torch.uint64, torch.float64)


class _Noted(threading.local):
    factor: Any = None


_noted = _Noted()


def check(name: str, kind: int, dtype: torch.dtype) -> None:
    if kind == int(_KINDS.AVG) and dtype in _INTEGERS:
        # gloo would fail only after it has written the sum.
        raise ArgumentError("the tensor", "hold floats for ReduceOp.AVG", str(dtype), name)
    chip, enforced, *_ = settings()
    if not enforced:
        return
    if kind in _BITWISE:
        refuse(name, f"HCCL has no ReduceOp.{_BITWISE[kind]}.", cure="Gather the tensors, and combine them.")
    if dtype not in (_DTYPES_OF_950 if chip.startswith("Ascend950") else _DTYPES):
        refuse(name, f"HCCL does not reduce {dtype}.", cure="Cast the tensor to float32 or int64.")


def factor_of(kind: int) -> Any:
    """What the call in progress multiplies its inputs by, or None."""
    if kind != int(_KINDS.PREMUL_SUM):
        return None
    if _noted.factor is None:
        raise NotSimulatedError(f"{not_simulated('PREMUL_SUM without a factor given from Python')}.")
    return _noted.factor


def note_factors() -> None:
    """A kernel cannot read the factor from its ReduceOp, so the group's methods note it on the way there."""
    for name in dir(ProcessGroup):
        if "reduce" in name and not name.startswith("__"):
            setattr(ProcessGroup, name, _noting(getattr(ProcessGroup, name)))


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def note_and_call(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            op = getattr(value, "reduceOp", value)
            if type(op) is ReduceOp:
                _noted.factor = op.__getstate__()[1]  # type: ignore[index]
        try:
            return method(*args, **kwargs)
        finally:
            _noted.factor = None

    return note_and_call
