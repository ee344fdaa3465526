"""The checks that call an op without a compiler."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_core.verification import _torch
from opreg_core.verification.calls import Call
from opreg_core.verification.compare import require_same
from opreg_core.verification.devices import CPU
from opreg_core.verification.trial import Trial
from opreg_core.verification.verdicts import Fault, Skip, error_text


def check_repeat(trial: Trial, provider: str) -> None:
    if trial.outcome(provider).drew and "nondeterministic_seeded" not in trial.entry.op.tags:
        raise Fault(
            "it draws random numbers, but the op does not say so, and a compiler may merge two calls or "
            'repeat one. Declare tags=["nondeterministic_seeded"]'
        )
    kernel = trial.candidate(provider).kernel
    if kernel is None:
        with trial.subject.registry.prefer(provider):
            again = trial.fresh().run(trial.op)
        require_same(again.effects, trial.outcome(provider).effects, trial.sample, "an earlier call")
        return
    function = trial.subject.binder.ops[trial.entry.name].standalone(kernel)

    def run_on(byte: int) -> Call:
        def soiled(*args: Any, **kwargs: Any) -> Any:
            with _torch.DirtyMemory(trial.op, function, partial(_fill_bytes, byte)):
                return trial.op(*args, **kwargs)

        return trial.fresh().run(soiled)

    clean = run_on(0).effects
    require_same(run_on(0).effects, clean, trial.sample, "an earlier call")
    try:
        require_same(run_on(0x7B).effects, clean, trial.sample, "a call in which fresh memory held zeros")
    except Fault as fault:
        raise Fault(f"it leaves or reads uninitialised memory: {fault}") from None


def check_provider(trial: Trial, provider: str) -> None:
    if trial.is_reference(provider):
        raise Skip(f"only {provider} runs on the CPU, so its values were compared with nothing")
    expected = _reference_outcome(trial).effects
    if not trial.is_comparable(provider):
        raise Skip("the device draws other random numbers than the CPU")
    require_same(trial.outcome(provider).effects, expected, trial.sample, f"{trial.reference} on the CPU")


def _reference_outcome(trial: Trial) -> Call:
    reference = trial.reference
    try:
        return trial.outcome(reference, CPU)
    except Exception as error:
        raise Fault(f"the reference, {reference} on the CPU, failed: {error_text(error)}") from error


def _fill_bytes(byte: int, tensor: Tensor) -> None:
    if tensor.numel() and tensor.layout == torch.strided and not tensor.is_meta:
        memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,))
        memory.view(torch.uint8).fill_(bool(byte) if tensor.dtype == torch.bool else byte)
