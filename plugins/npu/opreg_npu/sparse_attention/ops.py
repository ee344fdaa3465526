"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import A2, ASCEND_950
from opreg_core import Family, Limit
from opreg_core.authoring.limits import HALF, each, typed, unset
from opreg_npu.declaring import NOT_ON_310P

family = Family(
    "npu",
    "opreg_npu.sparse_attention",
    vendor_module="torch_npu",
    limits=(
        NOT_ON_310P,
        typed("query key", *HALF),
    ),
)
_BLOCKS = Limit(
    "a cache's block size must be a multiple of 16, and at most 1024",
    lambda call: call.block_table is None or (call.key.shape[1] % 16 == 0 and call.key.shape[1] <= 1024),
)

family.op(
    "npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *, Tensor? "
    "actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None, Tensor? block_table=None, str "
    'layout_query="BSND", str layout_key="BSND", int sparse_count=2048, int sparse_mode=3, int '
    "pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, bool return_value=False) -> "
    "(Tensor, Tensor)",
    ".indexer:indexer",
    doc="""Choose the best keys for each query: (indices, scores), each [B, S, 1, sparse_count] or [T, 1, ...].

    query: BSND or TND.
    key: in the query's layout with one head, or PA_BSND, a cache [blocks, block_size, 1, D] with block_table.
    weights: like query without D.
    actual_seq_lengths_query, actual_seq_lengths_key: [B]; cumulative for TND, optional for BSND.
    sparse_mode: 3 is causal from the end; 0 hides nothing.

        score[i, j] = sum over h of weights[i, h] * max(0, q[i, h] . k[j])

    Traps: indices count within the sequence and go by falling score, ties by position; the rest are -1, with
    a score of -inf. Without return_value, scores has shape [0].
    The scores have a gradient, but not with a cache.
    """,
    backward=".gradients:indexer_backward",
    saves=("query", "key", "weights", "actual_seq_lengths_query", "actual_seq_lengths_key", 0),
    non_differentiable=(0,),
    refuses="pre_tokens next_tokens",
    bundled=True,
    limits=[
        _BLOCKS,
        each(
            "query", "have at most 64 heads of size 128", lambda q: q.shape[-2] <= 64 and q.shape[-1] == 128
        ),
        each(
            "query",
            "have 8, 16, 24, 32 or 64 heads",
            lambda q: q.shape[-2] in (8, 16, 24, 32, 64),
            on=ASCEND_950,
        ),
        typed("weights", *HALF, on=ASCEND_950),
        each(
            "sparse_count",
            "be at most 2048, or a multiple of 1024 up to 8192",
            lambda count: count <= 2048 or (count <= 8192 and count % 1024 == 0),
        ),
        Limit(
            "return_value must be False with a cache",
            lambda call: call.block_table is None or not call.return_value,
        ),
    ],
)

family.op(
    "npu_sparse_flash_attention(Tensor query, Tensor key, Tensor? value, Tensor sparse_indices, float "
    "scale_value, *, Tensor? block_table=None, Tensor? actual_seq_lengths_query=None, Tensor? "
    "actual_seq_lengths_kv=None, Tensor? query_rope=None, Tensor? key_rope=None, int "
    'sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3, int '
    "pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, int attention_mode=0, bool "
    "return_softmax_lse=False, Tensor? sinks=None) -> (Tensor, Tensor, Tensor)",
    ".attention:attention",
    doc="""Latent attention in which each query sees only its listed keys: (output, softmax_max, softmax_sum).

    query, key, the lengths and sparse_mode: as for npu_lightning_indexer.
    value: the same as key, or None.
    query_rope, key_rope: further channels of query and key; required.
    sparse_indices: [B, S, 1, K] or [T, 1, K]. An entry lists a run of sparse_block_size keys.
    sinks: float32 [N], an unscaled score that joins each softmax and has no value.

        output = softmax(scale_value * (q @ k.T + q_rope @ k_rope.T)) @ v

    Traps: attention_mode must be 2, which is not its default. The first -1 ends a list, and a key listed twice
    counts twice. The statistics are [B, 1, S, N] or [1, T, N] with return_softmax_lse, and otherwise [0].
    A backward needs return_softmax_lse and no cache, and sinks have no gradient.
    """,
    backward=".gradients:attention_backward",
    saves=(
        *("query", "key", "value", "sparse_indices", "query_rope", "key_rope"),
        *("actual_seq_lengths_query", "actual_seq_lengths_kv", 0, 1, 2),
    ),
    non_differentiable=(1, 2),
    refuses="pre_tokens next_tokens",
    bundled=True,
    limits=[
        _BLOCKS,
        each(
            "query", "have at most 128 heads of size 512", lambda q: q.shape[-2] <= 128 and q.shape[-1] == 512
        ),
        each("query_rope", "have size 64", lambda rope: rope.shape[-1] == 64),
        each("query", "have a power of two heads", lambda q: int(q.shape[-2]).bit_count() == 1, on=A2),
        each(
            "sparse_block_size",
            "be a power of two up to 128",
            lambda c: c <= 128 and c.bit_count() == 1,
            on=A2,
        ),
        Limit(
            "sparse_block_size must divide a cache's block size",
            lambda call: call.block_table is None or call.key.shape[1] % max(1, call.sparse_block_size) == 0,
            on=A2,
        ),
        unset("sinks", on=A2),
        each("sparse_block_size", "be 1", lambda size: size == 1, on=ASCEND_950),
    ],
)

_BAND = (
    'str? layout="BSND", int? sparse_mode=3, int? pre_tokens=9223372036854775807, '
    "int? next_tokens=9223372036854775807"
)

family.op(
    "npu_lightning_indexer_grad(Tensor query, Tensor key, Tensor dy, Tensor sparse_indices, Tensor weights, "
    f"Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None, {_BAND}) -> "
    "(Tensor, Tensor, Tensor)",
    ".gradients:indexer_grad",
    doc="""The gradients of npu_lightning_indexer's scores: (d_query, d_key, d_weights).

    sparse_indices, dy: the forward's indices, and the gradient of its scores.
    layout: BSND or TND, for query and key alike.

    Traps: the wheel does not document this op, so the portable kernel is the forward's exact derivative.
    """,
    refuses="pre_tokens next_tokens",
    bundled=True,
)

family.op(
    "npu_sparse_flash_attention_grad(Tensor query, Tensor key, Tensor? value, Tensor sparse_indices, Tensor "
    "d_out, Tensor out, Tensor softmax_max, Tensor softmax_sum, float scale_value, int sparse_block_size, "
    "Tensor? query_rope=None, Tensor? key_rope=None, Tensor? actual_seq_qlen=None, Tensor? "
    f"actual_seq_kvlen=None, {_BAND}, int? attention_mode=0) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    ".gradients:attention_grad",
    doc="""The gradients of npu_sparse_flash_attention: (d_query, d_key, d_value, d_query_rope, d_key_rope).

    out, softmax_max, softmax_sum: the forward's results, which are not recomputed.
    layout: BSND or TND, for query and key alike.
    attention_mode: 0 or 2, with the same result. The rope parts are required.

    Traps: the wheel does not document this op, so the portable kernel is the forward's exact derivative.
    Without value, its gradient is added to d_key and d_value has shape [0].
    """,
    refuses="pre_tokens next_tokens",
    bundled=True,
)
