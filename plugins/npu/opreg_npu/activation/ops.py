"""Declares the family. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family
from opreg_core.authoring.limits import each, ranked
from opreg_npu.declaring import NOT_ON_310P
from opreg_npu.sharding.rules import sharded_as

family = Family("npu", "opreg_npu.activation", vendor_module="torch_npu", limits=[NO_BFLOAT16])


def _op(schema: str, doc: str, **fields: Any) -> None:
    fields = {"traceable": True, "backward": False, **fields}
    family.op(schema, doc=doc, **fields)


_op(
    "npu_swiglu(Tensor input, int dim=-1) -> Tensor",
    "silu(a) * b, where a and b are the first and the second half of input along dim.",
    backward="swiglu_gradients",
    rules=sharded_as("gated"),
)
_op(
    "npu_swiglu_backward(Tensor grad_output, Tensor input, int dim=-1) -> Tensor",
    "The gradient of npu_swiglu, shaped like input.",
    rules=sharded_as("gated"),
)
_op(
    "npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702, float limit=7., "
    "float bias=1., bool interleaved=True) -> Tensor",
    """GPT-OSS's SwiGLU. The result is shaped like x, with dim halved. It has no gradient.

    x is read as a matrix whose columns are dim and all later dimensions. a and b are its even and odd columns
    if interleaved, else its halves.

        a = min(a, limit)        y = a * sigmoid(alpha * a) * (clamp(b, -limit, limit) + bias)

    Traps: group_index [G] holds counts of rows. Rows past their sum are unwritten on an NPU, and 0 here.
    """,
    limits=[NOT_ON_310P],
    rules=sharded_as("clipped_swiglu"),
)
_op(
    "npu_geglu(Tensor input, int dim=-1, int approximate=1, bool activate_left=False) -> (Tensor, Tensor)",
    """Gate one half of input along dim by the GELU of the other. Returns (other * gelu(gate), gelu(gate)).

    Traps: the gate is the second half unless activate_left. approximate is 0 for the erf form and 1, the
    default, for tanh. Only the first result carries a gradient.
    """,
    backward="geglu_gradients",
    saves=("input", 1),
    non_differentiable=(1,),
    rules=sharded_as("gated"),
)
_op(
    "npu_geglu_grad(Tensor grad_output, Tensor input, Tensor gelu, int dim=-1, int approximate=1, "
    "bool activate_left=False) -> Tensor",
    "The gradient of npu_geglu, shaped like input. gelu is that op's second result.",
    rules=sharded_as("gated"),
)
for _name in ("npu_fast_gelu", "fast_gelu"):
    _op(
        f"{_name}(Tensor input) -> Tensor",
        "input * sigmoid(1.702 * input), which is close to GELU.",
        kernel="fast_gelu",
        backward="fast_gelu_gradients",
        rules=sharded_as("pointwise"),
    )
_op(
    "npu_fast_gelu_backward(Tensor grad, Tensor input) -> Tensor",
    "The gradient of npu_fast_gelu.",
    rules=sharded_as("pointwise"),
)
_op(
    'npu_gelu(Tensor input, *, str approximate="none") -> Tensor',
    'GELU. approximate is "none" for the erf form, or "tanh".',
    backward="gelu_gradients",
    rules=sharded_as("pointwise"),
)
_op(
    'npu_gelu_backward(Tensor grad_output, Tensor input, *, str approximate="none") -> Tensor',
    "The gradient of npu_gelu. The two tensors broadcast, and their dtypes promote.",
    rules=sharded_as("pointwise"),
)
_op(
    'npu_gelu_mul(Tensor input, *, str approximate="none") -> Tensor',
    """gelu(a) * b, where a and b are the halves of the last dimension. It has no gradient.

    approximate is "none" for the erf form, or "tanh".
    """,
    limits=[
        ranked("input", *range(2, 9)),
        each("input", "have a last size of at most 1024", lambda x: x.shape[-1] <= 1024),
    ],
    rules=sharded_as("gated"),
)
_op(
    "npu_silu(Tensor input) -> Tensor",
    "input * sigmoid(input).",
    backward="silu_gradients",
    saves=("input", 0),
    rules=sharded_as("pointwise"),
)
family.op(
    "npu_silu_(Tensor(a!) input) -> Tensor(a!)",
    doc="npu_silu in place. It has no gradient.",
)
_op(
    "npu_silu_backward(Tensor grad_output, Tensor x0, Tensor x1) -> Tensor",
    "The gradient of npu_silu, from its input x0 and its result x1.",
    rules=sharded_as("pointwise"),
)
