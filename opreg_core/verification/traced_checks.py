"""The checks that trace an op: opcheck, torch.compile and torch.export."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.errors import OpregError, did_you_mean
from opreg_core.verification import _torch
from opreg_core.verification.calls import Call
from opreg_core.verification.compare import require_same
from opreg_core.verification.devices import CPU, seeded
from opreg_core.verification.gradient_checks import gradient_inputs, require_backward_within_limits
from opreg_core.verification.trial import Trial
from opreg_core.verification.verdicts import Skip

SCHEMA, FAKE, AUTOGRAD, AOT = "schema", "faketensor", "autograd_registration", "aot_dispatch_dynamic"

# The check that tests the same thing, where a part of opcheck is impossible.
STAND_INS = {SCHEMA: "writes", FAKE: "meta", AUTOGRAD: "backward", AOT: "dynamic"}

_serial = itertools.count()


def require_backends(names: tuple[str, ...]) -> None:
    known = torch.compiler.list_backends(exclude_tags=())
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or " `opreg backends` lists those that plugins add."
            raise OpregError(f"No torch.compile backend is named {name!r}.{hint}")


def opcheck_parts(trial: Trial) -> list[str]:
    """Without a gradient, opcheck's test of autograd has nothing to look at."""
    return [SCHEMA, FAKE, AOT] + [AUTOGRAD] * trial.subject.has_gradient


def check_opcheck(trial: Trial, part: str, *, trace_backward: bool) -> None:
    if obstacle := opcheck_obstacle(trial, part):
        raise Skip(f"{obstacle}; the {STAND_INS[part]} check stands in")
    call = trial.fresh()
    if part == AUTOGRAD:
        _ask_for_gradients(call)
    elif part == AOT and trace_backward and _opcheck_can_differentiate(trial):
        # Without gradients, the forward is still traced.
        with suppress(Skip):
            require_backward_within_limits(trial)
            _ask_for_gradients(call)
    rtol, atol = trial.sample.rtol, trial.sample.atol
    tolerances: dict[str, Any] = {"rtol": rtol, "atol": atol} if rtol and atol else {}
    with seeded(trial.device):
        torch.library.opcheck(trial.op, call.args, call.kwargs, test_utils=f"test_{part}", **tolerances)


def _opcheck_can_differentiate(trial: Trial) -> bool:
    """opcheck adds every result's sum to the first one's, in place, so that must not be an integer."""
    results = (leaf for leaf in trial.outcome(trial.active).results.values() if isinstance(leaf, Tensor))
    first = next(results, None)
    return trial.subject.has_gradient and (first is None or first.is_floating_point() or first.is_complex())


def opcheck_obstacle(trial: Trial, part: str) -> str | None:
    """Why a part of opcheck would fail even a right kernel."""
    op, eager = trial.entry.op, trial.outcome(trial.active)
    arguments = [argument.original for argument in eager.tensors]
    results = [leaf for leaf in eager.results.values() if isinstance(leaf, Tensor)]
    if part == AUTOGRAD and trial.device.type not in ("cpu", "cuda"):
        return f"opcheck cannot test autograd on {trial.device.type}"
    if part == SCHEMA and op.writes:
        return "the schema omits a write that the op declares"
    if part == SCHEMA and any(op.returns):
        return "the schema omits that the op returns its argument"
    if trial.device != CPU and trial.sample.formats:
        return "opcheck's copies of the arguments lose their formats"
    if dtype := _refused(torch.clone, arguments):
        return f"opcheck cannot copy {dtype}"
    if part == SCHEMA and (dtype := _refused(lambda one: torch.allclose(one, one), arguments)):
        return f"opcheck cannot compare {dtype}"
    if part == AOT and (dtype := _refused(lambda one: torch.testing.assert_close(one, one), results)):
        return f"opcheck cannot compare {dtype}"
    if part == AOT and any((result != result).any() for result in results):
        return "opcheck cannot compare results that hold NaN"
    return None


def check_compiled(trial: Trial, backend: str, *, dynamic: bool) -> None:
    if backend == "aot_eager":
        _require_formats_to_survive(trial, backend)
    op = trial.op

    def call_op(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs), torch.compiler.is_compiling()

    compiled = torch.compile(_unseen(call_op), backend=backend, fullgraph=True, dynamic=dynamic)
    with _torch.honest_compiler():
        call = trial.fresh().run(compiled)
    call.returned, was_compiled = call.returned
    if not was_compiled:
        raise Skip("torch.compile is switched off in this process")
    _require_as_eager(trial, call)


def check_exported(trial: Trial) -> None:
    def inputs(call: Call) -> tuple[Tensor, ...]:
        return tuple({id(argument.tensor): argument.tensor for argument in call.tensors}.values())

    def require_as_eager(program: torch.export.ExportedProgram) -> None:
        call = trial.fresh()
        with seeded(trial.device):
            call.returned = program.module()(*inputs(call))
        _require_as_eager(trial, call)

    example = trial.fresh()
    places = {id(tensor): place for place, tensor in enumerate(inputs(example))}

    class Caller(torch.nn.Module):
        def forward(self, *tensors: Tensor) -> Any:
            arguments = example.args, example.kwargs
            args, kwargs = _torch.tree_map_only(Tensor, lambda old: tensors[places[id(old)]], arguments)
            return trial.op(*args, **kwargs)

    program = torch.export.export(Caller(), inputs(example), strict=False)
    require_as_eager(program)
    _require_formats_to_survive(trial, "run_decompositions()")
    with warnings.catch_warnings():
        # torch trips over its own deprecations here.
        warnings.simplefilter("ignore", FutureWarning)
        decomposed = program.run_decompositions()
    require_as_eager(decomposed)


def _require_formats_to_survive(trial: Trial, tracer: str) -> None:
    """A functional graph writes into a copy of each written argument."""
    if trial.device != CPU:
        for argument in trial.outcome(trial.active).tensors:
            if argument.formatted and argument.name in trial.entry.written:
                raise Skip(f"{tracer} copies {argument.label}, which then loses its format")


def _ask_for_gradients(call: Call) -> None:
    inputs = [one for one in gradient_inputs(call) if one.name not in call.entry.written]
    if not inputs:
        raise Skip("opcheck cannot ask for the gradient of a written argument")
    for argument in inputs:
        argument.tensor.requires_grad_()


def _require_as_eager(trial: Trial, call: Call) -> None:
    require_same(call.effects, trial.outcome(trial.active).effects, trial.sample, "the eager call")


def _refused(operation: Callable[[Tensor], object], tensors: list[Tensor]) -> str | None:
    """The first of the tensors' dtypes that an operation does not take."""
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        try:
            operation(torch.ones(2 * dtype.itemsize, dtype=torch.uint8, device="cpu").view(dtype))
        except Exception:
            return dtype_name(dtype)
    return None


def _unseen(function: Any) -> Callable[..., Any]:
    """A copy that Dynamo has no cache for. Resetting Dynamo instead is slow, and drops the caller's graphs."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_serial)}")
    return FunctionType(code, function.__globals__, closure=function.__closure__)
