"""The checks that call an op without a compiler."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_core.dtypes import dtype_name
from opreg_core.verification import _torch
from opreg_core.verification.calls import Call, labelled_results, plain, prepare
from opreg_core.verification.compare import describe, require_same
from opreg_core.verification.devices import CPU
from opreg_core.verification.trial import Trial
from opreg_core.verification.verdicts import Fault, Skip, error_text


def check_meta(trial: Trial, provider: str) -> None:
    _require_meta_agrees(trial, trial.fresh(), trial.outcome(provider))


def check_repeat(trial: Trial, provider: str) -> None:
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
    require_same(trial.outcome(provider).effects, expected, trial.sample, f"{trial.reference} on the CPU")


def check_backward(trial: Trial) -> None:
    kernel = trial.candidate(trial.reference, CPU).kernel
    if kernel is None:
        raise Skip("autograd cannot follow a native kernel")
    bare = trial.bare_kernel(kernel)

    def through_autograd(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _torch.dispatcher_arguments(trial.op, args, kwargs)
        return bare(*args, **kwargs)

    got = _gradients(differentiable(trial.fresh()).run(trial.op))
    try:
        expected = _gradients(differentiable(trial.fresh(CPU)).run(through_autograd))
    except RuntimeError as error:
        raise Skip(f"autograd cannot follow the {kernel.provider} kernel: {error_text(error)}") from None
    require_same(got, expected, trial.sample, f"autograd through the {kernel.provider} kernel")


def check_strided(trial: Trial) -> None:
    expected = _reference_outcome(trial)
    spread: dict[int, Tensor] = {}
    args, kwargs = _torch.tree_map_only(
        Tensor,
        lambda tensor: spread.setdefault(id(tensor), _spread_out(tensor)),
        (list(trial.sample.args), dict(trial.sample.kwargs)),
    )
    if len(spread) > len({id(argument.buffer) for argument in expected.tensors}):
        raise Skip("the sample's tensors share memory, so their layout is part of the call")
    sample = replace(trial.sample, args=args, kwargs=kwargs, formats={})
    with trial.subject.registry.prefer(trial.reference):
        call = prepare(trial.entry, sample, CPU).run(trial.op)
    require_same(call.effects, expected.effects, sample, "the call on the sample's own strides")
    _require_meta_agrees(trial, prepare(trial.entry, sample, CPU), call)


def differentiable(call: Call) -> Call:
    """Ask for the gradients that the sample asks for, or else for that of each positional float tensor."""
    marked = [argument for argument in call.tensors if argument.original.requires_grad]
    positional = [slot.name for slot in call.entry.schema.arguments if not slot.keyword_only]
    floats = [one for one in call.tensors if _takes_gradient(one.tensor) and one.name in positional]
    if not (marked or floats):
        raise Skip("no argument of the sample can have a gradient")
    for argument in marked or floats:
        argument.tensor.requires_grad_()
    return call


def _takes_gradient(tensor: Tensor) -> bool:
    return tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() > 1)


def _gradients(call: Call) -> dict[str, Tensor]:
    inputs = {argument.label: argument.tensor for argument in call.tensors if argument.tensor.requires_grad}
    outputs = [leaf for leaf in call.results.values() if isinstance(leaf, Tensor) and _takes_gradient(leaf)]
    if not outputs:
        raise Skip("no result of the sample can have a gradient")
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(output.shape, generator=generator, device=CPU).to(output) for output in outputs]
    found = torch.autograd.grad(outputs, list(inputs.values()), weights, materialize_grads=True)
    return {f"the gradient of {label}": gradient for label, gradient in zip(inputs, found, strict=True)}


def _reference_outcome(trial: Trial) -> Call:
    reference = trial.reference
    try:
        return trial.outcome(reference, CPU)
    except Exception as error:
        raise Fault(f"the reference, {reference} on the CPU, failed: {error_text(error)}") from error


def _require_meta_agrees(trial: Trial, unused: Call, real: Call) -> None:
    fakes = labelled_results(trial.entry, _torch.fake_call(trial.op, unused.args, unused.kwargs))
    if fakes.keys() != real.results.keys():
        raise Fault(f"the meta gives {len(fakes)} results, but the kernel gives {len(real.results)}")
    for label, result in real.results.items():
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


def _fill_bytes(byte: int, tensor: Tensor) -> None:
    if tensor.numel() and tensor.layout == torch.strided and not tensor.is_meta:
        memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,))
        memory.view(torch.uint8).fill_(bool(byte) if tensor.dtype == torch.bool else byte)


def _spread_out(tensor: Tensor) -> Tensor:
    """The same values with the dimensions reversed in memory, and a gap before each element."""
    source = plain(tensor)
    memory = source.new_zeros(*source.shape[::-1], 2)
    return memory[..., 1].permute(tuple(range(source.dim()))[::-1]).copy_(source).view(tensor.dtype)
