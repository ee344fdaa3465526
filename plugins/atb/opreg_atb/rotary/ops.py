"""Declares the rotary embedding."""

from __future__ import annotations

from typing import Any

from opreg_atb.declaring import atb_family
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, contiguous, typed
from opreg_core.dtypes import dtype_name

family = atb_family("rotary")


def _cache_dtype_fits(call: Any) -> bool:
    query, cache = dtype_name(call.query), dtype_name(call.cos_sin_cache)
    return cache == query or (query, cache) == ("float16", "float32")


family.op(
    "_npu_rotary_embedding(Tensor positions, Tensor(a!) query, Tensor(b!) key, int head_size, "
    "Tensor cos_sin_cache, bool is_neox_style) -> ()",
    "rotary_embedding",
    doc="""Rotate query and key in place, by each token's position.

    positions: int32 or int64, of any shape with T entries, each a row of cos_sin_cache.
    query, key: floats of one dtype, [T, H*R], [T, H, R] or [B, S, H, R] with B*S = T. Their head
        counts may differ. Both are overwritten.
    cos_sin_cache: floats [P, R], each row R/2 cosines and then R/2 sines.
    is_neox_style: pair element i of a head with i + R/2; otherwise pair 2i with 2i + 1.

    Pair i, (a, b), becomes (a*cos[i] - b*sin[i], b*cos[i] + a*sin[i]), computed in float32.

    Traps:
    - There is no partial rotation. A head is R wide, and neox style ignores head_size, so a narrower
      cache rotates every chunk of R elements. To rotate part of a head, pass a slice. In the other
      style head_size must be R.
    - The vendor's kernel keeps the first cos_sin_cache of the process. The portable one does not.
    """,
    limits=[
        typed("query key", *HALF),
        Limit("cos_sin_cache must have query's dtype, or be float32 with a float16 query", _cache_dtype_fits),
        contiguous("query key"),
        Limit("query and key must be 2-D or 4-D", lambda call: {call.query.dim(), call.key.dim()} <= {2, 4}),
        Limit(
            "cos_sin_cache must have 16 to 4096 columns",
            lambda call: 16 <= call.cos_sin_cache.shape[-1] <= 4096,
        ),
        Limit(
            "query's head count must be a multiple of key's",
            lambda call: call.query.numel() % max(call.key.numel(), 1) == 0,
        ),
    ],
)
