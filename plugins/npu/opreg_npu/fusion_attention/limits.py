"""What the chips demand of attention for training. This module imports no torch."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from opreg_ascend.chips import A2
from opreg_core import Limit
from opreg_core.authoring.limits import FLOAT, on_host, typed
from opreg_npu.declaring import NOT_ON_310P, NOT_ON_950


def _is_packed(call: Any) -> bool:
    return bool(call.input_layout.upper() == "TND")


def _head_sizes_fit(call: Any) -> bool:
    merged = call.input_layout.upper().endswith("H")
    largest = 768 * call.head_num if merged else 768
    return bool(call.value.shape[-1] <= call.key.shape[-1] and call.query.shape[-1] <= largest)


def _lengths(ends: Any) -> list[int]:
    listed = ends.flatten().tolist() if hasattr(ends, "tolist") else ends or ()
    return [max(0, after - before) for before, after in pairwise((0, *listed))]


def _packing_fits(call: Any) -> bool:
    return not _is_packed(call) or (len(_lengths(call.actual_seq_qlen)) <= 2048 and len(call.query) <= 2**20)


def _keys_cover_queries(call: Any) -> bool:
    if not _is_packed(call) or call.sparse_mode != 3 or call.atten_mask is None:
        return True
    pairs = zip(_lengths(call.actual_seq_qlen), _lengths(call.actual_seq_kvlen), strict=False)
    return all(queries <= keys or keys == 0 for queries, keys in pairs)


def _suits_rope(call: Any) -> bool:
    plain = call.atten_mask is not None and call.pse is None and call.keep_prob == 1
    return call.query_rope is None or (_is_packed(call) and plain)


COMMON = (
    NOT_ON_310P,
    typed("atten_mask", "bool", "uint8"),
    Limit("head_num must be at most 256", lambda call: call.head_num <= 256),
    Limit("the head size must be at most 768, and value's no larger than key's", _head_sizes_fit),
    Limit("layout TND takes at most 2048 sequences and 1M query rows", _packing_fits),
    Limit(
        "in layout TND with sparse_mode 3, no sequence may have more queries than keys",
        _keys_cover_queries,
        on=A2,
    ),
)
GRADIENT = (*COMMON, typed("query dy attention_in", *FLOAT))
ROPE = Limit(
    "query_rope and key_rope need layout TND and atten_mask, and no pse or dropout", _suits_rope, on=A2
)
V3 = (NOT_ON_950, on_host("actual_seq_qlen actual_seq_kvlen"))
