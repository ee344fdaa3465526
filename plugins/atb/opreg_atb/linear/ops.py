"""Declares the accumulating product."""

from __future__ import annotations

from opreg_atb.declaring import atb_family
from opreg_core.authoring.limits import HALF, contiguous, typed

family = atb_family("linear")

family.op(
    "_npu_matmul_add_fp32(Tensor x, Tensor weight, Tensor(a!) C) -> ()",
    "matmul_add_fp32",
    doc="""Add the product of x transposed and weight to C, in float32 throughout.

    x: floats [K, M] or [B, K, M].
    weight: in x's dtype, [K, N]; with a batch, [B, K, N] or one [K, N] for all.
    C: float32 [M, N] or [B, M, N], updated in place.

    Trap: it is x that is transposed, not weight.
    """,
    limits=[typed("x weight", *HALF), contiguous("C")],
)
