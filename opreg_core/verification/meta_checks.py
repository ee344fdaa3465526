"""Holds what a trace is told of the results against what a kernel returns."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.verification import _torch
from opreg_core.verification.compare import describe
from opreg_core.verification.trial import REFERENCE, Trial
from opreg_core.verification.verdicts import Fault


def check_meta(trial: Trial, provider: str) -> None:
    kernel = trial.candidate(provider).kernel
    if trial.entry.op.traceable and provider == REFERENCE and kernel is not None:
        call = trial.fresh()
        args, kwargs = _torch.dispatcher_arguments(trial.op, call.args, call.kwargs)
        _torch.fake_call(trial.bare_kernel(kernel), args, kwargs, traceable_kernel=True)
    require_meta_agrees(trial, provider)


def require_meta_agrees(trial: Trial, provider: str) -> None:
    fakes, results = trial.promised, trial.outcome(provider).results
    if fakes.keys() != results.keys():
        raise Fault(f"the meta gives {len(fakes)} results, but the kernel gives {len(results)}")
    for label, result in results.items():
        for what, promised, actual in _properties(fakes[label], result):
            if not _may_equal(promised, actual):
                raise Fault(f"the meta gives {label} the {what} {promised}, but the kernel gives {actual}")


def _properties(fake: Any, real: Any) -> list[tuple[str, Any, Any]]:
    if not (isinstance(fake, Tensor) and isinstance(real, Tensor)):
        either_is_tensor = isinstance(fake, Tensor) or isinstance(real, Tensor)
        return [("value", describe(fake), describe(real)) if either_is_tensor else ("value", fake, real)]
    properties: list[tuple[str, Any, Any]] = [
        ("shape", tuple(fake.shape), tuple(real.shape)),
        ("dtype", dtype_name(fake.dtype), dtype_name(real.dtype)),
        ("device", fake.device.type, real.device.type),
    ]
    # No element is reached through the stride of a dimension of size 1, or of an empty tensor.
    strides = zip(real.shape, fake.stride(), real.stride(), strict=False)
    if real.numel():
        if not all(size == 1 or _may_equal(promised, actual) for size, promised, actual in strides):
            properties.append(("strides", fake.stride(), real.stride()))
        properties.append(("storage offset", fake.storage_offset(), real.storage_offset()))
    return properties


def _may_equal(promised: Any, actual: Any) -> bool:
    """A size that depends on the data is a symbol, and may be anything."""
    if isinstance(promised, tuple):
        return len(promised) == len(actual) and all(map(_may_equal, promised, actual))
    return isinstance(promised, torch.SymInt | torch.SymFloat | torch.SymBool) or bool(promised == actual)
