"""What the chips demand of these ops."""

from __future__ import annotations

from typing import Any

from opreg_ascend.chips import A2, INFERENCE
from opreg_core import Limit
from opreg_core.authoring.limits import each, typed, unset
from opreg_core.dtypes import dtype_name
from opreg_npu.declaring import NOT_ON_310P, NOT_ON_950


def _heads(call: Any) -> int:
    return int(call.num_heads if hasattr(call, "num_heads") else call.num_query_heads)


def _group(call: Any) -> int:
    return _heads(call) // call.num_key_value_heads if call.num_key_value_heads else 1


def _size(call: Any, tensor: Any) -> Any:
    return tensor.shape[-1] // (max(1, _heads(call)) if call.input_layout.startswith("BSH") else 1)


def _is_packed(call: Any) -> bool:
    return "T" in call.input_layout


def _fits_rope(call: Any) -> bool:
    if call.query_rope is None:
        return True
    heads, size = _heads(call), _size(call, call.query)
    is_latent = size == 512 and _group(call) == heads <= 128 and heads.bit_count() == 1
    return _size(call, call.query_rope) == 64 and (size == 128 or is_latent)


def _fits_blocks(call: Any) -> bool:
    multiple = 32 if dtype_name(call.key) == "int8" else 16
    return call.block_table is None or (call.block_size <= 1024 and call.block_size % multiple == 0)


_COMMON = (
    each("query key value", "not be float32", lambda tensor: dtype_name(tensor) != "float32"),
    Limit("there must be at most 256 query heads", lambda call: _heads(call) <= 256, got=_heads),
    Limit("the head size must be at most 512", lambda call: _size(call, call.query) <= 512),
    Limit(
        "without rope parts, at most 64 query heads may share a kv head",
        lambda call: getattr(call, "query_rope", None) is not None or _group(call) <= 64,
        got=_group,
    ),
)


def fused(query_lengths: str) -> tuple[Limit, ...]:
    return (
        NOT_ON_310P,
        *_COMMON,
        typed("atten_mask", "bool", "int8", "uint8"),
        typed("block_table", "int32"),
        Limit("block_size must be at most 1024, and a multiple of 16 (32 for int8)", _fits_blocks),
        Limit(
            "a packed layout must hold at most 4096 sequences",
            lambda call: not _is_packed(call) or len(getattr(call, query_lengths) or ()) <= 4096,
        ),
        Limit(
            "rope parts must have size 64, with a head size of 128, or of 512 with one kv head and a power "
            "of two up to 128 query heads",
            _fits_rope,
        ),
        Limit(
            "a packed layout with a head size of 512 needs rope parts",
            lambda call: not _is_packed(call) or call.query_rope is not None or call.query.shape[-1] != 512,
            on=A2,
            inferred=True,
        ),
    )


INCREMENTAL = (
    NOT_ON_950,
    *_COMMON,
    typed("query", "float16", on=INFERENCE),
    unset("pse_shift quant_scale2", on=INFERENCE),
)
PROMPT = (
    *INCREMENTAL,
    each("actual_seq_lengths actual_seq_lengths_kv", "be unset", lambda given: not given, on=INFERENCE),
    Limit("query heads must not share kv heads", lambda call: _group(call) == 1, on=INFERENCE),
    Limit("sparse_mode must be 0", lambda call: call.sparse_mode in (0, 10), on=INFERENCE),
)
UPDATE = (
    NOT_ON_310P,
    each(
        "local_out",
        "have a last size from 8 to 512 that 8 divides",
        lambda part: 8 <= part.shape[-1] <= 512 and part.shape[-1] % 8 == 0,
    ),
    Limit("there must be at most 16 parts", lambda call: len(call.lse) <= 16),
)
