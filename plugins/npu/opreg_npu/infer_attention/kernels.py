"""The kernels and metas. Each is a form of the op, and a use for the checked call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect, expect_device, expect_dtype, expect_writable
from opreg_npu.infer_attention.attention import Attention, blank_results
from opreg_npu.infer_attention.forms import FUSED, FUSED_V2, INCREMENTAL, PROMPT, Arguments, Form
from opreg_npu.infer_attention.quantisation import check_dtype_codes, result_dtype
from opreg_npu.infer_attention.shapes import Sizes
from opreg_npu.infer_attention.visibility import MODES

T = TypeVar("T")
Results = tuple[Tensor, Tensor]

_PROMPT_MODE_OFFSET = 10


def _op(form: Form, work: Callable[[Form, Arguments], T]) -> Callable[[object], T]:
    """A function of the bundled call, whose errors use the form's own names."""

    def function(bundle: object) -> T:
        if form is FUSED_V2:
            check_dtype_codes(bundle)
        try:
            return work(form, form.read(bundle))
        except ArgumentError as error:
            if error.argument not in form.names:
                raise
            raise ArgumentError(form.names[error.argument], error.expected, error.got) from None

    return function


def _run(form: Form, call: Arguments) -> Results:
    return Attention(form, call).run()


def _meta(form: Form, call: Arguments) -> Results:
    return blank_results(call, Attention(form, call).sizes)


def _checked_out(form: Form, call: Arguments) -> Attention:
    attention = Attention(form, call)
    if len(call.out) != 2:
        raise ArgumentError("out", "be [output, lse]", f"{len(call.out)} tensors")
    expect("out[0]", call.out[0], attention.sizes.out_shape(), result_dtype(call))
    written = {"out[0]": call.out[0]}
    if call.softmax_lse_flag:
        expect("out[1]", call.out[1], attention.sizes.lse_shape(), torch.float32)
        written["out[1]"] = call.out[1]
    expect_device(attention.device, **written)
    expect_writable(**written)
    return attention


def _run_out(form: Form, call: Arguments) -> Results:
    # The copy lets `out` share memory with an input.
    output, lse = _checked_out(form, call).run()
    call.out[0].copy_(output)
    if call.softmax_lse_flag:
        call.out[1].copy_(lse)
    return call.out[0], call.out[1]


def _meta_out(form: Form, call: Arguments) -> Results:
    _checked_out(form, call)
    return call.out[0], call.out[1]


def _workspace(form: Form, call: Arguments) -> Tensor:
    Attention(form, call)
    workspace: Tensor = call.query.new_empty(0)
    return workspace


def _infer_output(form: Form, call: Arguments) -> Results:
    return blank_results(call, Sizes(form, call))


def _prompt(work: Callable[[Form, Arguments], Results]) -> Callable[[Any], Tensor]:
    def output(form: Form, call: Arguments) -> Tensor:
        if call.sparse_mode - _PROMPT_MODE_OFFSET in MODES:
            call.sparse_mode -= _PROMPT_MODE_OFFSET
        return work(form, call)[0]

    return _op(PROMPT, output)


def _incremental(work: Callable[[Form, Arguments], Results]) -> Callable[[Any], Tensor]:
    def output(form: Form, call: Arguments) -> Tensor:
        expect_dtype("query", call.query, *FLOATS)
        if not Sizes(form, call).is_decode:
            raise ArgumentError("query", "have one row for each sequence", f"shape {list(call.query.shape)}")
        if not call.key.is_floating_point() and call.antiquant_scale is None:
            raise ArgumentError("antiquant_scale", "be given for an integer key and value", None)
        return work(form, call)[0]

    return _op(INCREMENTAL, output)


fused, fused_meta = _op(FUSED, _run), _op(FUSED, _meta)
fused_out, fused_out_meta = _op(FUSED, _run_out), _op(FUSED, _meta_out)
fused_workspace = fused_workspace_meta = _op(FUSED, _workspace)
fused_infer_output = fused_infer_output_meta = _op(FUSED, _infer_output)
fused_v2, fused_v2_meta = _op(FUSED_V2, _run), _op(FUSED_V2, _meta)
fused_v2_out, fused_v2_out_meta = _op(FUSED_V2, _run_out), _op(FUSED_V2, _meta_out)
fused_v2_workspace = fused_v2_workspace_meta = _op(FUSED_V2, _workspace)
fused_v2_infer_output = fused_v2_infer_output_meta = _op(FUSED_V2, _infer_output)
prompt, prompt_meta = _prompt(_run), _prompt(_meta)
incremental, incremental_meta = _incremental(_run), _incremental(_meta)
