"""Judges the calls of torch's own ops: a quick look at each, and all the rules for one that looks doubtful."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from opreg_sim.rules import copies, fallbacks, legacy, options, scope
from opreg_sim.rules.calls import Examined, Finding
from opreg_sim.rules.copies import CHANNELS_LAST, COPIES
from opreg_sim.rules.operands import broken_rows
from opreg_sim.rules.table import DTYPE, FALLBACK, MOST_DIMENSIONS, Row, family_of, rows_for, series_of
from opreg_sim.rules.verdicts import doubt, refuse
from opreg_sim.settings import Settings

if TYPE_CHECKING:
    from opreg_sim.device.execution import Call

Hint = Callable[[Sequence[Any], Mapping[str, Any]], bool]

# Only these make a backward break a rule, so an op that takes them anywhere must be known for whose it is.
_UNUSUAL = frozenset({torch.float64, torch.complex64, torch.complex128})


@cache
def judge_for(op_name: str, settings: Settings) -> Judge | None:
    return Judge(op_name, series_of(settings.chip)) if settings.limits else None


class Judge:
    """One overload on one series of chips."""

    __slots__ = ("_first", "_hint", "_name", "_others", "_reads_formats", "_refuses_formats", "_series")

    def __init__(self, name: str, series: str) -> None:
        self._name, self._series = name, series
        rows = rows_for(name, series)
        unusual = _UNUSUAL | ({torch.bfloat16} if series == "310P" else set())
        if name in COPIES and series.startswith("910"):
            unusual |= copies.FLOAT8
        self._first = unusual | _refused(rows)
        self._others = unusual | _refused([row for row in rows if row.operand != "first"])
        self._hint = _hint_for(name, rows)
        self._refuses_formats = series == "950" and family_of(name) not in legacy.TAKE_ANY_FORMAT
        # matmul takes any format, but some of its parts would not.
        self._reads_formats = self._refuses_formats or name == "aten::matmul"

    def suspects(
        self, tensors: Sequence[tuple[Tensor, Tensor]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        """False if no rule can be broken. Every call pays for this. `tensors` are as in `Call.views`."""
        dtypes = self._first
        for tensor, view in tensors:
            if view.dtype in dtypes or view.ndim > MOST_DIMENSIONS:
                return True
            if self._reads_formats and legacy.has_internal_format(tensor):
                return True
            dtypes = self._others
        if kwargs and (kwargs.get("dtype") in self._others or kwargs.get("memory_format") in CHANNELS_LAST):
            return True
        return self._hint is not None and self._hint(args, kwargs)

    def examine(self, call: Call) -> None:
        """Speaks before anything is written, and may change the call as the chip would."""
        if not scope.is_programs_own(any(tensor.requires_grad for tensor, _ in call.views)):
            return
        if fallbacks.falls_back(call):
            fallbacks.announce(self._name)
            return
        examined = Examined(call)
        if copies.is_altered(examined):
            copies.alter(examined)
        if findings := list(self._findings(examined)):
            # Where torch rejects the call too, its own error wins.
            examined.rehearse()
            self._speak(min(findings, key=lambda finding: finding.inferred))

    def examine_complex_result(self, call: Call, result: Tensor) -> None:
        is_new = not call.leaves_device and not any(
            view.untyped_storage() is result.untyped_storage() for _, view in call.views
        )
        if is_new and options.jit_compile() and scope.is_programs_own(requires_grad=False):
            refuse(
                self._name,
                "The result is complex, and with jit_compile=True the npu cannot allocate a complex tensor.",
                quote="do not support Complex dtype",
                cure="First call torch.npu.set_compile_mode(jit_compile=False).",
            )

    def _findings(self, examined: Examined) -> Iterator[Finding]:
        yield from copies.wrong_layout(examined)
        if self._refuses_formats:
            yield from _internal_formats(examined)
        # The legacy kernels were not examined. The 310P's rows allow for them.
        if self._series != "310P" and (options.jit_compile() or legacy.runs_legacy_kernel(examined.call)):
            return
        yield from (copies.broken_copy if self._name in COPIES else broken_rows)(examined, self._series)

    def _speak(self, finding: Finding) -> None:
        verdict = doubt if finding.inferred else refuse
        verdict(self._name, finding.problem, quote=finding.quote, cure=finding.cure)


def _refused(rows: Sequence[Row]) -> frozenset[torch.dtype]:
    return frozenset(getattr(torch, name) for row in rows if row.rule == DTYPE for name in row.values)


def _hint_for(name: str, rows: Sequence[Row]) -> Hint | None:
    """What else makes a call doubtful, besides its tensors on the npu and its options."""
    if any(row.rule == FALLBACK for row in rows):
        return lambda args, kwargs: True
    if family_of(name) in fallbacks.WITH_CORRECTION:
        return lambda args, kwargs: isinstance(kwargs.get("correction"), float)
    if name == "aten::_to_copy":
        return lambda args, kwargs: args[0].ndim > MOST_DIMENSIONS
    results = [row for row in rows if row.operand == "result"]
    if not results:
        return None
    refused, takes_size = _refused(results), family_of(name) == "ones"
    return lambda args, kwargs: (
        torch.get_default_dtype() in refused or (takes_size and len(args[0]) > MOST_DIMENSIONS)
    )


def _internal_formats(examined: Examined) -> Iterator[Finding]:
    tagged = {id(view) for tensor, view in examined.call.views if legacy.has_internal_format(tensor)}
    if not tagged or copies.is_download(examined) or _copies_between_equals(examined, tagged):
        return
    name = next((name for name, view in examined.operands if id(view) in tagged), "out")
    yield Finding(
        f"Argument {name!r} has an internal format, which only mm, addmm, bmm, matmul and downloads take.",
        "do not support internal format",
        "Cast it back first: torch_npu.npu_format_cast(x, 2).",
    )


def _copies_between_equals(examined: Examined, tagged: set[int]) -> bool:
    """Whole tensors of one format, shape and dtype are copied byte for byte."""
    if examined.name != "aten::copy_" or len(tagged) != 2:
        return False
    (_, target), (_, source) = examined.operands
    return (target.shape, target.dtype) == (source.shape, source.dtype) and all(
        tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        for tensor in (target, source)
    )
