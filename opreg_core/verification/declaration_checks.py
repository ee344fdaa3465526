"""The checks that need no sample."""

from __future__ import annotations

import inspect
from ast import literal_eval
from collections.abc import Callable, Iterator
from contextlib import suppress

from opreg_core._internal.binding.lookup import load_target
from opreg_core._internal.selection import absent_modules
from opreg_core.catalogue import Entry
from opreg_core.errors import PluginError
from opreg_core.targets import Target, is_target
from opreg_core.verification.trial import Subject
from opreg_core.verification.verdicts import Fault, Suspicion

# A backward op that takes one of these reads the forward's `out`.
_GRADIENTS_OF_OUT = {"dout", "d_out", "grad", "grad_out", "grad_output"}


def check_schema(subject: Subject) -> None:
    entry = subject.entry
    if not entry.schema.results and not entry.written:
        raise Fault(
            "it returns nothing and declares no write, so torch.compile drops the call. Mark the argument "
            "that it changes as Tensor(a!), or name it in Op(writes=...)"
        )
    for slot, returned in zip(entry.schema.results, entry.returned, strict=True):
        if slot.alias and not returned:
            raise Suspicion(
                f"a result is declared as {slot.type}, but is no written argument. torch.compile cannot "
                "handle a custom op that returns a view: return a new tensor"
            )
    tensors = {slot.name for slot in entry.schema.arguments if slot.type.startswith("Tensor")}
    if "out" in tensors and "out" not in entry.written and not tensors & _GRADIENTS_OF_OUT:
        raise Suspicion("the argument out is not declared as written. If it is, mark it as Tensor(a!)")


def check_targets(subject: Subject) -> None:
    entry = subject.entry
    if not entry.kernels and subject.vendor is None:
        raise Fault("no plugin declares a kernel for it")
    if entry.unavailable:
        return
    needed: list[str] = []
    elsewhere: list[str] = []
    for role, target, device in _targets(entry):
        try:
            function = load_target(target, f"the {role}")
        except PluginError as error:
            (needed if device in (None, subject.device.type) else elsewhere).append(str(error))
        else:
            if target not in (entry.op.backward, entry.op.limits, entry.op.rules):
                needed += (f"The {role} {fault}." for fault in _wrong_defaults(entry, function))
    if needed:
        raise Fault(" ".join(needed))
    # A kernel for another device may well need a package that only such a machine has.
    if elsewhere:
        raise Suspicion(" ".join(elsewhere))


def _wrong_defaults(entry: Entry, function: Callable[..., object]) -> Iterator[str]:
    """torch leaves out an argument that equals the schema's default, so the function's own takes its place."""
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters
    except (TypeError, ValueError):
        return
    positional = [
        one for one in parameters.values() if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]
    by_place = dict(enumerate(positional))
    for place, slot in enumerate(entry.schema.arguments):
        parameter = parameters.get(slot.name) if slot.keyword_only else by_place.get(place)
        if slot.default is None or parameter is None:
            continue
        if parameter.default is parameter.empty:
            yield f"must repeat the schema's default {slot.name}={slot.default}, but has none"
        # Any other default, such as None, may stand for the schema's.
        elif isinstance(parameter.default, int | float):
            with suppress(ValueError, SyntaxError):
                if (
                    isinstance(wanted := literal_eval(slot.default), int | float)
                    and wanted != parameter.default
                ):
                    yield f"must repeat the schema's default {slot.name}={slot.default}, but has {parameter.default}"


def _targets(entry: Entry) -> Iterator[tuple[str, Target, str | None]]:
    for kernel in (owned.declaration for owned in entry.kernels):
        if absent_modules(kernel):
            continue
        name = f"{kernel.provider} kernel" + (f" for {kernel.device}" if kernel.device else "")
        yield name, kernel.target, kernel.device
        if kernel.supports is not None:
            yield f"supports function of the {name}", kernel.supports, kernel.device
    if entry.meta is not None:
        yield "meta function", entry.meta.declaration.target, None
    if entry.op.backward:
        yield "backward", entry.op.backward, None
    if entry.op.rules is not None:
        yield "rules function", entry.op.rules, None
    if is_target(entry.op.limits):
        yield "limits function", entry.op.limits, None  # type: ignore[misc]
