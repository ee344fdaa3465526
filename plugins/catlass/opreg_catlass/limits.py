"""Limits that several families share. A call that the vendor's kernel leaves undefined breaks one too."""

from __future__ import annotations

from typing import Any

from opreg_core import Limit
from opreg_core.authoring.limits import typed, unset
from opreg_core.dtypes import dtype_name


def depth(call: Any) -> Any:
    """K, the size that the product sums over."""
    return call.mat1.shape[-2 if call.transA else -1]


def depth_at_most(size: int, *dtypes: str, inferred: bool = False) -> Limit:
    """K is bounded, for operands of those dtypes or else for all."""
    return Limit(
        f"K is at most {size}" + (f" for {' and '.join(dtypes)}" if dtypes else ""),
        lambda call: depth(call) <= size or (dtypes and dtype_name(call.mat1) not in dtypes),
        inferred=inferred,
    )


def scale_dtypes(token_scale: str, *, float32_out: bool = False) -> Limit:
    """The dtypes that the dequantising kernels of architecture 2201 compile for."""

    def holds(call: Any) -> bool:
        scales, out = (
            {dtype_name(call.scale), dtype_name(getattr(call, token_scale))},
            dtype_name(call.outDType),
        )
        return scales in ({"float32"}, {out}) and (float32_out or out != "float32")

    outs = "" if float32_out else ", which is float16 or bfloat16"
    return Limit(f"both scales are float32, or both have outDType{outs}", holds, inferred=True)


FLOAT16_OUT = typed("outDType", "float16", inferred=True)
NO_FORMAT = unset("formatA formatB", inferred=True)
NO_USE_NZ = unset("useNzA useNzB", inferred=True)
