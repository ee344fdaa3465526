"""Declares the quantising ops."""

from __future__ import annotations

from opreg_atb.declaring import atb_family
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, contiguous, typed

family = atb_family("quant")

_ROUNDING = """The offset is added before rounding. Halves round to even, and results saturate at -128 and 127.
    The vendor's kernel passes the value through float16 first, so it can differ by 1 near a half."""

family.op(
    "_npu_quant_rms_norm(Tensor self, Tensor gamma, Tensor beta, Tensor scale, Tensor offset, "
    "Tensor(a!) output, float eps=1.0000000000000001e-05) -> ()",
    "quant_rms_norm",
    doc=f"""RMS-normalise the last dimension, and write the result quantised to int8.

    output = round((self / sqrt(mean(self**2) + eps) * gamma + beta) / scale + offset)

    self: floats [..., D].
    gamma, beta: floats [D] or [1, ..., 1, D].
    scale, offset: one float and one int8.
    output: int8 in the shape of self; the only tensor written.

    {_ROUNDING}
    """,
    limits=[
        typed("self gamma beta scale", *HALF),
        contiguous("output"),
        Limit("the last size of self must be a multiple of 16", lambda call: call.self.shape[-1] % 16 == 0),
        Limit("eps must not be 0", lambda call: call.eps != 0),
    ],
)

family.op(
    "_npu_quantize_per_tensor(Tensor x, Tensor scale, Tensor zero_point, Tensor(a!) y) -> ()",
    "quantize_per_tensor",
    doc=f"""Write round(x / scale + zero_point) into y, as int8.

    x: floats of any shape.
    scale: floats, either one element or, despite the op's name, exactly the trailing sizes of x.
    zero_point: the offset, int8 in the shape of scale. An empty tensor means 0.
    y: int8 in the shape of x; the only tensor written.

    {_ROUNDING}
    """,
    limits=[typed("x scale", *HALF), contiguous("y")],
)
