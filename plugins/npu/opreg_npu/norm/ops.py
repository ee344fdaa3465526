"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import INFERENCE
from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family, Limit
from opreg_core.authoring.limits import FLOAT, each, typed
from opreg_core.dtypes import dtype_name
from opreg_npu.declaring import NOT_ON_310P
from opreg_npu.sharding.rules import sharded_as

family = Family("npu", "opreg_npu.norm", vendor_module="torch_npu", traceable=True, limits=[NO_BFLOAT16])

family.op(
    "npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    doc="""Normalise by the root mean square. Returns (y, rstd).

    gamma has the trailing shape of input. rstd is float32, with a size of 1 in those dimensions.

        rstd = 1 / sqrt(mean(input ** 2) + epsilon)        y = input * rstd * gamma

    Traps: all the dimensions of gamma are normalised together. Only y carries a gradient.
    """,
    backward="rms_norm_gradients",
    saves=("input", "gamma", 1),
    non_differentiable=(1,),
    limits=[
        Limit(
            "gamma must have the dtype of input, or float32",
            lambda call: dtype_name(call.gamma) in (dtype_name(call.input), "float32"),
        ),
        typed("input gamma", "float16", "float32", on=INFERENCE),
        each(
            "input",
            "hold at least 32 bytes in the last dimension",
            lambda x: x.shape[-1] * x.element_size() >= 32,
            on=INFERENCE,
        ),
    ],
    rules=sharded_as("rms_norm"),
)
family.op(
    "npu_rms_norm_backward(Tensor dy, Tensor input, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)",
    doc="""The gradients of npu_rms_norm, from its result rstd. Returns (dx, dgamma).

    Traps: dgamma is float32, whatever gamma is.
    """,
    backward=False,
    rules=sharded_as("rms_norm_backward"),
)
family.op(
    "npu_gemma_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    doc="npu_rms_norm with a weight of 1 + gamma, added in float32. Returns (y, rstd). It has no gradient.",
    backward=False,
    limits=[NOT_ON_310P, typed("input gamma", *FLOAT)],
    rules=sharded_as("rms_norm"),
)
family.op(
    "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)",
    doc="""Add a residual, then normalise as npu_rms_norm does. Returns (y, rstd, x), where x = x1 + x2.

    Traps: the sum is rounded to the dtype of x1 before it is normalised (a 950 does not round it). Nothing is
    written, and there is no gradient. On a 310P rstd holds garbage.
    """,
    backward=False,
    limits=[
        typed("x1 x2 gamma", *FLOAT),
        Limit("x1 and x2 must have one shape", lambda call: call.x1.shape == call.x2.shape, inferred=True),
    ],
    rules=sharded_as("add_rms_norm"),
)
family.op(
    "npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, float epsilon=1e-05, "
    "bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)",
    doc="""Add a residual, then apply layer norm. Returns (y, mean, rstd, x).

    x1 and x2 have one shape, and gamma and beta its trailing part. mean and rstd are float32 [leading..., 1].

        x = x1 + x2        y = (x - mean) * rstd * gamma + beta

    Traps: y and x are float32 if x1 and x2 differ in dtype. An NPU fills x only with additional_output; the
    portable kernel always does. Only y and x carry gradients.
    """,
    backward="add_layer_norm_gradients",
    saves=("x1", "x2", "gamma", 1, 2),
    non_differentiable=(1, 2),
    rules=sharded_as("add_layer_norm"),
)
family.op(
    "npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, Tensor mean, Tensor gamma, "
    "Tensor? dsum_opt) -> (Tensor, Tensor, Tensor, Tensor)",
    doc="""The gradients of npu_add_layer_norm. Returns (dx, dx, dgamma, dbeta).

    dy_opt and dsum_opt are the gradients of y and x; None is 0. dx has the dtype of x1.

    Traps: rstd comes before mean. dgamma and dbeta are float32. On an NPU the first two results are one tensor.
    """,
    backward=False,
    rules=sharded_as("add_layer_norm_backward"),
)
