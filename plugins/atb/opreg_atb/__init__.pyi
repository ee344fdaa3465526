# Generated from the ops' declarations: do not edit.
from collections.abc import Sequence
from typing import overload

from torch import Tensor

def _npu_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """Attention within packed sequences, under a mask.

    query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
        and all four may instead be 2-D, with the last two sizes merged.
    seq_len: int32 or int64 [B]; or [2, B], with the query counts in row 0 and the key counts in row 1.
    mask: a plain mask. Nothing else makes the op causal.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    A plain mask is [S, S] or [B, S, S], or tiled as [1 or B, S/16, S, 16], with S at least the longest length. Its
    rows and columns count from the start of each sequence.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.
    """

def _npu_flash_attention_prefix_v2(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: Sequence[int] | Tensor,
    context_lens: Sequence[int] | Tensor,
    *,
    slopes: Tensor | None = None,
    kernel_type: int = 1,
    mask_type: int = 3,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    out: Tensor,
) -> Tensor:
    """Prefill after a cached prefix, with optional ALiBi. Returns out.

    query: floats [T, H, D] or [T, H*D]. out: the same shape, written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] or [N, bs, Hk*D].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    seq_len: the B query counts, none above its key length.
    mask_type: 3 for a triangle, 4 for linear ALiBi or 5 for square root ALiBi.
    kernel_type: must be 1. num_heads: required despite its default.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.

    Compressed ALiBi is always added. A table G [256, 256] is multiplied by slopes [H]. For the linear form G[a, b]
    is a - b and for the square root form sqrt(a - b), with +inf for b > a. A strip [H, S, 128] holds the first 128
    columns of the whole bias instead; slopes must then be given but are ignored.
    Trap: these tables hold distances, so the slopes must be negative.
    """

def _npu_flash_attention_qlens(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    context_lens: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """Prefill after a cached prefix.

    query: floats [T, H, D] or [T, H*D]. out: the same shape, written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] or [N, bs, Hk*D].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    seq_len: the B query counts, none above its key length.
    mask: a triangle.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.
    """

def _npu_flash_attention_unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """Bidirectional attention within packed sequences.

    query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
        and all four may instead be 2-D, with the last two sizes merged.
    seq_len: int32 or int64 [B]; or [2, B], with the query counts in row 0 and the key counts in row 1.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.
    """

def _npu_flash_attention_unpad_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    kernel_type: int | None = 0,
    out: Tensor,
) -> None:
    """Bidirectional attention within packed sequences, with a choice of kernel.

    query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
        and all four may instead be 2-D, with the last two sizes merged.
    seq_len: int32 or int64 [B]; or [2, B], with the query counts in row 0 and the key counts in row 1.
    kernel_type: 0, None or 2, which on Ascend approximates the exponential. 1 is refused.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.
    """

def _npu_flash_attention_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Sequence[int] | Tensor,
    *,
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
    kernel_type: int = 0,
    mask_type: int = 2,
    scale_value: float = 1.0,
    num_heads: int = 0,
    num_kv_heads: int = 0,
    out: Tensor,
) -> Tensor:
    """Attention within packed sequences, under a mask or with ALiBi. Returns out.

    query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
        and all four may instead be 2-D, with the last two sizes merged.
    seq_len: the B lengths.
    mask_type: 1 for a plain mask; 2 to add a whole ALiBi bias, [H, S, S] or [B, H, S, S]; 4 or 5 for linear or
        square root ALiBi; 6 for a left-aligned table (G[a, b] = b, or -inf for b > a) with positive slopes.
    kernel_type: 0; 1 for float32 intermediates on Ascend; or 2 for an approximate exponential there.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    A plain mask is [S, S] or [B, S, S], or tiled as [1 or B, S/16, S, 16], with S at least the longest length. Its
    rows and columns count from the start of each sequence.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1. Under kernel_type 1 every dtype holds
    flags.

    Compressed ALiBi is always added. A table G [256, 256] is multiplied by slopes [H]. For the linear form G[a, b]
    is a - b and for the square root form sqrt(a - b), with +inf for b > a. A strip [H, S, 128] holds the first 128
    columns of the whole bias instead; slopes must then be given but are ignored.
    Trap: these tables hold distances, so the slopes must be negative.

    Traps: mask and num_heads are required despite their defaults, and the default mask_type is ALiBi. Type 2
    hides keys in later tiles of 128 whatever the mask says, and reads a mask [H, S, 128] as a strip.
    """

def _npu_flash_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    mask_type: int | None = 3,
    out: Tensor,
) -> None:
    """Attention within packed sequences, with a mask of fixed size.

    query: floats [T, H, D]. key: [Tk, Hk, D]. value: [Tk, Hk, Dv]. out: [T, H, Dv], written. All share one dtype,
        and all four may instead be 2-D, with the last two sizes merged.
    seq_len: int32 or int64 [B]; or [2, B], with the query counts in row 0 and the key counts in row 1.
    mask: a triangle. mask_type: 3 or None.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.

    Trap: a mask of zeros gives bidirectional attention only up to 128 tokens.
    """

def _npu_group_topk(
    self: Tensor,
    k: int = 0,
    group_num: int = 1,
    n: int = 1,
) -> None:
    """Keep the k best groups in each row of self, and overwrite the other groups with 0.

    self: floats [T, E]. A row is group_num consecutive groups of equal size.
    k: from 1 to group_num.
    n: a group's score is the float32 sum of its n largest values. The lower group wins a tie.

    Traps:
    - self is written although the schema does not say so. opreg keeps the write under torch.compile.
    - The default k=0 is an error.
    """

def _npu_matmul_add_fp32(
    x: Tensor,
    weight: Tensor,
    C: Tensor,
) -> None:
    """Add the product of x transposed and weight to C, in float32 throughout.

    x: floats [K, M] or [B, K, M].
    weight: in x's dtype, [K, N]; with a batch, [B, K, N] or one [K, N] for all.
    C: float32 [M, N] or [B, M, N], updated in place.

    Trap: it is x that is transposed, not weight.
    """

def _npu_multi_head_latent_attention_get_workspace(
    q_nope: Tensor,
    q_rope: Tensor,
    ctkv: Tensor,
    k_rope: Tensor,
    block_tables: Tensor,
    context_lens: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    return_lse: bool,
    *,
    mask: Tensor | None = None,
    qseqlen: Sequence[int] | Tensor | None = None,
    qk_descale: Tensor | None = None,
    pv_descale: Tensor | None = None,
    mask_type: str | None = None,
    calc_type: str | None = None,
    cache_mode: str | None = None,
) -> Tensor:
    """The scratch memory that npu_multi_head_latent_attention needs for these arguments.

    Returns an uninitialised 1-D uint8 tensor on q_nope's device, to pass as workspace. The portable kernel
    needs none, so it checks the string options and gives a tensor of length 0. Nothing is written.
    """

def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    """Attention for one new token of each sequence, over a paged cache.

    query: floats [T, H, D], a row for each sequence. out: [T or more, H, Dv], written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] and [N, bs, Hk, Dv], or both tiled for the 310P as [N, Hk*D/16, bs, 16].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    workspace: scratch memory that never affects the result. Ascend overwrites it.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.
    """

def _npu_paged_attention_get_workspace(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> Tensor:
    """The scratch memory for a call of _npu_paged_attention with the same arguments.

    Returns a new 1-D uint8 tensor on query's device, to pass as `workspace` while capturing a graph. The
    portable kernel needs none, so it checks the shapes and returns an empty tensor.

    Trap: the schema marks out as written, but it is not touched, and no attention is computed.
    """

def _npu_paged_attention_mla(
    query: Tensor,
    key_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    mla_vheadsize: int,
    out: Tensor,
) -> None:
    """Attention for one new token of each sequence, over one paged cache that holds keys and values alike.

    query: floats [T, H, D]. out: [T or more, H, mla_vheadsize], written. All floats share one dtype.
    key_cache: [N, bs, 1, D]. A key is a whole row, and its value is the first mla_vheadsize elements.
    num_kv_heads: must be 1.
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.
    """

def _npu_paged_attention_quant(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    quant_type: int,
    outdata_type: int,
    k_descale: Tensor,
    v_descale: Tensor,
    out: Tensor,
) -> None:
    """Attention for one new token of each sequence, over int8 paged caches.

    query: [T, H, D]. out: [T or more, H, Dv], written.
    key_cache, value_cache: int8 [N, bs, Hk, D] and [N, bs, Hk, Dv], without zero points.
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    quant_type 1: query and out are floats of one dtype, and outdata_type is ignored. k_descale [Hk*D] and
        v_descale [Hk*Dv] scale each channel; they are float32, or int64 with a float32 in the low 32 bits.
    quant_type 3: query is int8 too, and outdata_type names out's dtype: 1 for float16, 27 for bfloat16. Both
        descales are float32 [H], and k_descale covers query and key together. The weights are rounded to 127ths
        of the largest, but divided by their unrounded sum.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.
    """

def _npu_paged_attention_splitfuse(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """Chunked prefill over a paged cache, with a mask row for each query.

    query: floats [T, H, D]. out: [T or more, H, Dv], written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] and [N, bs, Hk, Dv], or both tiled for the 310P as [N, Hk*D/16, bs, 16].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    seq_len: the B query counts, none above its key length. Prefill chunks and decode steps may mix.
    mask: [T, S], or tiled as [1, S/16, T, 16], with S at least the longest key length. Row t is added to the
        scores of packed query t. Nothing else makes the op causal.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    Traps: unlike the flash attention ops' masks, this one is added in bfloat16 too, so a 1 hides nothing; use
    -10000. In chunks of over 128 queries Ascend may skip keys far in the future, whatever the mask says.
    """

def _npu_paged_attention_splitfuse_v2(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    *,
    mask_type: int | None = 5,
    out: Tensor,
) -> None:
    """Chunked prefill over a paged cache, with a mask of fixed size.

    query: floats [T, H, D]. out: [T or more, H, Dv], written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] and [N, bs, Hk, Dv], or both tiled for the 310P as [N, Hk*D/16, bs, 16].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    seq_len: the B query counts, none above its key length. Prefill chunks and decode steps may mix.
    mask: a triangle. mask_type: 5 or None.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.
    """

def _npu_paged_attention_v2(
    query: Tensor,
    key_cache: Tensor,
    block_table: Tensor,
    context_lens: Sequence[int] | Tensor,
    *,
    value_cache: Tensor | None = None,
    mask: Tensor | None = None,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    mask_type: int = 0,
    workspace: Tensor | None = None,
    out: Tensor,
) -> Tensor:
    """Attention for one new token of each sequence, over a paged cache, with optional ALiBi. Returns out.

    query: floats [T, H, D], a row for each sequence. out: [T or more, H, Dv], written. All floats share one dtype.
    key_cache, value_cache: [N, bs, Hk, D] and [N, bs, Hk, Dv], or both tiled for the 310P as [N, Hk*D/16, bs, 16].
    block_table: int32 or int64 [B or more, W]. context_lens: the B key lengths.
    mask_type: 0 for none, or 2 to add mask: [B, H, 1, S] or [H, 1, S], with the slopes applied and S at least the
        longest length. With tiled caches it is [B*H or H, S/16, 16, 16], and row 0 of each matrix counts.
    workspace: scratch memory that never affects the result. Ascend overwrites it.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    Traps: value_cache and num_heads are required despite their defaults. Under mask_type 0 a mask is ignored.
    """

def _npu_paged_attention_v2_get_workspace(
    query: Tensor,
    key_cache: Tensor,
    block_table: Tensor,
    context_lens: Sequence[int] | Tensor,
    *,
    value_cache: Tensor | None = None,
    mask: Tensor | None = None,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    mask_type: int = 0,
    out: Tensor,
) -> Tensor:
    """The scratch memory for a call of _npu_paged_attention_v2 with the same arguments.

    Returns a new 1-D uint8 tensor on query's device, to pass as `workspace` while capturing a graph. The
    portable kernel needs none, so it checks the shapes and returns an empty tensor.

    Trap: the schema marks out as written, but it is not touched, and no attention is computed.
    """

def _npu_quant_rms_norm(
    self: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    output: Tensor,
    eps: float = 1e-05,
) -> None:
    """RMS-normalise the last dimension, and write the result quantised to int8.

    output = round((self / sqrt(mean(self**2) + eps) * gamma + beta) / scale + offset)

    self: floats [..., D].
    gamma, beta: floats [D] or [1, ..., 1, D].
    scale, offset: one float and one int8.
    output: int8 in the shape of self; the only tensor written.

    The offset is added before rounding. Halves round to even, and results saturate at -128 and 127.
    The vendor's kernel passes the value through float16 first, so it can differ by 1 near a half.
    """

def _npu_quantize_per_tensor(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    y: Tensor,
) -> None:
    """Write round(x / scale + zero_point) into y, as int8.

    x: floats of any shape.
    scale: floats, either one element or, despite the op's name, exactly the trailing sizes of x.
    zero_point: the offset, int8 in the shape of scale. An empty tensor means 0.
    y: int8 in the shape of x; the only tensor written.

    The offset is added before rounding. Halves round to even, and results saturate at -128 and 127.
    The vendor's kernel passes the value through float16 first, so it can differ by 1 near a half.
    """

def _npu_reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_indices: Tensor,
) -> None:
    """Store each token's key and value, bit for bit, in its slot of two paged caches.

    key, value: [T, H, Dk] and [T, H, Dv].
    key_cache, value_cache: in the dtypes of key and value. Both are ND, [blocks, block_size, H, D], or
        both are NZ, [blocks, H*D/C0, block_size, C0], where C0 is 16 (32 for int8). Only the named
        slots are written.
    slot_indices: int32 or int64 [T]. Slot s is row s % block_size of block s // block_size. A negative
        slot is padding, and its token is not stored. Which token wins a repeated slot is undefined.

    Trap: when H equals block_size and D equals C0, the shapes fit both layouts. Such caches are taken
    as ND unless key_cache was cast to FRACTAL_NZ on an NPU.
    """

def _npu_reshape_and_cache_siso(
    key: Tensor,
    key_cache: Tensor,
    slot_indices: Tensor,
) -> None:
    """Store each token's key, bit for bit, in its slot of one paged cache.

    key: [T, H, D].
    key_cache: [blocks, block_size, H, D], in key's dtype. Only the named slots are written.
    slot_indices: int32 or int64 [T]. Slot s is row s % block_size of block s // block_size. A negative
        slot is padding, and its token is not stored. Which token wins a repeated slot is undefined.
    """

def _npu_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    """Rotate query and key in place, by each token's position.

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
    """

@overload
def npu_fused_add_topk_div(
    x: Tensor,
    add_num: Tensor,
    *,
    mapping_num: Tensor | None = None,
    mapping_table: Tensor | None = None,
    activation_type: str | None = None,
    group_num: int = 1,
    group_topk: int = 1,
    n: int = 1,
    k: int = 1,
    is_norm: bool = True,
    scale: float = 1.0,
    enable_expert_mapping: bool = False,
) -> tuple[Tensor, Tensor]:
    """Choose k experts for each token, from its best groups, and give their weights.

    An expert scores sigmoid(x) + add_num. Of group_num consecutive groups, each rated by the sum of its n
    best scores, group_topk keep their scores and the rest get 0. The k best experts are then chosen, best
    first. The lower index wins every tie. An expert's weight is its sigmoid(x), without add_num.

    x, add_num: floats [T, E] and [E].
    is_norm: make each token's weights add up to scale.
    enable_expert_mapping: report expert e of token t as mapping_table[e, t % max(1, mapping_num[e])].
    mapping_num, mapping_table: integers [E] and [E, C], read only with enable_expert_mapping.
    activation_type: "activation_sigmoid", which is also what None means.
    y, indices: optional tensors to write the results into.

    Returns the weights y, float32 [T, k], and the experts' indices, int32 [T, k].

    Traps:
    - Experts of a dropped group score 0, so they beat kept experts that score less than that.
    - Without is_norm, scale is not applied.
    """

@overload
def npu_fused_add_topk_div(
    x: Tensor,
    add_num: Tensor,
    *,
    mapping_num: Tensor | None = None,
    mapping_table: Tensor | None = None,
    activation_type: str | None = None,
    group_num: int = 1,
    group_topk: int = 1,
    n: int = 1,
    k: int = 1,
    is_norm: bool = True,
    scale: float = 1.0,
    enable_expert_mapping: bool = False,
    y: Tensor,
    indices: Tensor,
) -> tuple[Tensor, Tensor]:
    """Choose k experts for each token, from its best groups, and give their weights."""

@overload
def npu_mla_preprocess(
    input: Tensor,
    gamma0: Tensor,
    beta0: Tensor,
    wdqkv: Tensor,
    descale0: Tensor,
    gamma1: Tensor,
    beta1: Tensor,
    wuq: Tensor,
    descale1: Tensor,
    gamma2: Tensor,
    cos: Tensor,
    sin: Tensor,
    wuk: Tensor,
    kv_cache: Tensor,
    kv_cache_rope: Tensor,
    slotmapping: Tensor,
    *,
    quant_scale0: Tensor | None = None,
    quant_offset0: Tensor | None = None,
    bias0: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    quant_offset1: Tensor | None = None,
    bias1: Tensor | None = None,
    ctkv_scale: Tensor | None = None,
    q_nope_scale: Tensor | None = None,
    cache_mode: str | None = None,
    quant_mode: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Turn hidden states into latent attention's two query parts, and store their cache entries.

    latent, k_rope, compressed = split(project(input, wdqkv), [512, 64, 1536])
    q_nope, q_rope = split(project(compressed, wuq) as [T, H, 192], [128, 64])
    q_out0 = q_nope @ wuk;  q_out1 = rope(q_rope)
    Slot slotmapping[t] of the caches gets rms_norm(latent[t]) * gamma2 and rope(k_rope[t]).

    A projection RMS-normalises with gamma and beta, quantises to int8, multiplies exactly and applies
    descale. The first takes the arguments that end in 0, the second those that end in 1. With a weight in
    input's dtype it is the bare product. Epsilon is 1e-6 if Hd is 7168 with int8 weights, else 1e-5.

    input: floats [T, Hd].
    gamma0, beta0: floats [Hd]. gamma1, beta1: [1536]. gamma2: [512].
    wdqkv, wuq: int8 [N, K], which is [2112, Hd] and [H*192, 1536]; or NZ, [K/32, N, 32], with or without
        a leading 1.
    descale0, descale1: float32 or int64 [N].
    cos, sin: floats [T, 64], already looked up for each token. Element i pairs with i + 32.
    wuk: [H, 128, 512] or, as NZ, [H, 32, 128, 16], in input's dtype.
    kv_cache, kv_cache_rope: the latent and rope caches, 512 and 64 wide.
    slotmapping: integers [T]. A token with a negative slot is not stored, but gets its query rows.
    quant_mode: "per_token_quant_symm" (the default) scales each row by its largest magnitude.
        "per_tensor_quant_asymm" needs quant_scale (one float), quant_offset (one int8) and bias (int32
        [N], added to the integer product), for both projections.
    cache_mode: the caches' layout. "krope_ctkv" (the default): [blocks, block_size, 1, width].
        "nzcache": [blocks, width/16, block_size, 16]. "int8_nzcache": as "nzcache", but the latent
        cache is int8 [blocks, 16, block_size, 32].
    ctkv_scale, q_nope_scale: floats [1] and [H], for "int8_nzcache". The latent is divided by the first
        and q_out0 is multiplied by the second, before they are rounded to int8.
    q_out0, kv_cache_out0, q_out1, kv_cache_out1: optional tensors to write into.

    Returns q_out0 [T, H, 512] in kv_cache's dtype, the latent cache, q_out1 [T, H, 64] and the rope cache.

    Traps:
    - kv_cache and kv_cache_rope are never written. To update them, pass them again as kv_cache_out0 and
      kv_cache_out1. Without out tensors the portable kernel returns updated copies, and the vendor's
      returns caches in which all other slots are uninitialised.
    - An int64 descale is not a number: its low 32 bits are those of a float32.
    - An NZ cache whose dimension 1 is several times too large is read as that many times more blocks.
    """

@overload
def npu_mla_preprocess(
    input: Tensor,
    gamma0: Tensor,
    beta0: Tensor,
    wdqkv: Tensor,
    descale0: Tensor,
    gamma1: Tensor,
    beta1: Tensor,
    wuq: Tensor,
    descale1: Tensor,
    gamma2: Tensor,
    cos: Tensor,
    sin: Tensor,
    wuk: Tensor,
    kv_cache: Tensor,
    kv_cache_rope: Tensor,
    slotmapping: Tensor,
    *,
    quant_scale0: Tensor | None = None,
    quant_offset0: Tensor | None = None,
    bias0: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    quant_offset1: Tensor | None = None,
    bias1: Tensor | None = None,
    ctkv_scale: Tensor | None = None,
    q_nope_scale: Tensor | None = None,
    cache_mode: str | None = None,
    quant_mode: str | None = None,
    q_out0: Tensor,
    kv_cache_out0: Tensor,
    q_out1: Tensor,
    kv_cache_out1: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Turn hidden states into latent attention's two query parts, and store their cache entries."""

@overload
def npu_multi_head_latent_attention(
    q_nope: Tensor,
    q_rope: Tensor,
    ctkv: Tensor,
    k_rope: Tensor,
    block_tables: Tensor,
    context_lens: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    *,
    mask: Tensor | None = None,
    qseqlen: Sequence[int] | Tensor | None = None,
    qk_descale: Tensor | None = None,
    pv_descale: Tensor | None = None,
    mask_type: str | None = None,
    calc_type: str | None = None,
    cache_mode: str | None = None,
) -> Tensor:
    """Paged attention in which all heads share one latent cache that is both key and value.

    score = qk_scale * (q_nope . ctkv + q_rope . k_rope);  output = softmax(score) @ ctkv

    q_nope, q_rope: floats [T, H, 512] and [T, H, 64]. q_nope is int8 under "int8_nzcache".
    ctkv, k_rope: the latent and rope caches, 512 and 64 wide, in the dtypes of q_nope and q_rope.
    block_tables: integers [B, max_blocks]. Entries past a sequence's length may hold anything.
    context_lens: B lengths, which count the queries' own tokens.
    q_headnum, kv_headnum: H and 1.
    return_lse: if given, the result is a pair. If it is false, the second is None, or lse unwritten.
    cache_mode: the caches' layout. "krope_ctkv" (the default): [blocks, block_size, 1, width].
        "nzcache": [blocks, width/16, block_size, 16]. "int8_nzcache": as "nzcache", but the latent
        cache is int8 [blocks, 16, block_size, 32].
    calc_type: "calc_type_undefined" (the default) and "calc_type_ring" have one query a sequence.
        "calc_type_spec" has qseqlen[b] consecutive ones.
    mask_type: "undefined" (the default) hides nothing. The others need "calc_type_spec" and a mask.
        "mask_type_spec" adds mask, floats [T, max(context_lens)], to the scores. "mask_type_free" is
        causal, with a sequence's last query on its last key, and does not read mask.
    qk_descale, pv_descale: floats [H], for "int8_nzcache". They multiply q_nope . ctkv and the output.
        In that mode the softmax weights are also rounded to 127 levels, one cache block at a time.
    workspace: ignored by the portable kernel.
    output, lse: optional tensors to write into. lse may be float32.

    Returns output [T, H, 512] and lse [T, H, 1], the log of the softmax's denominator, in the dtype of
    q_rope. Under "int8_nzcache" lse is float32. Rows of a sequence of length 0, and spare rows, are not
    written; in new results they hold 0, with an lse of -inf.

    Traps:
    - Under "calc_type_spec" with 128 heads or "int8_nzcache", attention is always causal, whatever
      mask and mask_type say. In other cases it is not causal unless mask_type makes it so.
    - The vendor's kernel computes lse only under "calc_type_ring". The portable one always can.
    """

@overload
def npu_multi_head_latent_attention(
    q_nope: Tensor,
    q_rope: Tensor,
    ctkv: Tensor,
    k_rope: Tensor,
    block_tables: Tensor,
    context_lens: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    *,
    mask: Tensor | None = None,
    qseqlen: Sequence[int] | Tensor | None = None,
    qk_descale: Tensor | None = None,
    pv_descale: Tensor | None = None,
    mask_type: str | None = None,
    calc_type: str | None = None,
    cache_mode: str | None = None,
    output: Tensor,
) -> Tensor:
    """Paged attention in which all heads share one latent cache that is both key and value."""

@overload
def npu_multi_head_latent_attention(
    q_nope: Tensor,
    q_rope: Tensor,
    ctkv: Tensor,
    k_rope: Tensor,
    block_tables: Tensor,
    context_lens: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    return_lse: bool,
    *,
    mask: Tensor | None = None,
    qseqlen: Sequence[int] | Tensor | None = None,
    qk_descale: Tensor | None = None,
    pv_descale: Tensor | None = None,
    mask_type: str | None = None,
    calc_type: str | None = None,
    cache_mode: str | None = None,
    workspace: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Paged attention in which all heads share one latent cache that is both key and value."""

@overload
def npu_multi_head_latent_attention(
    q_nope: Tensor,
    q_rope: Tensor,
    ctkv: Tensor,
    k_rope: Tensor,
    block_tables: Tensor,
    context_lens: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    return_lse: bool,
    *,
    mask: Tensor | None = None,
    qseqlen: Sequence[int] | Tensor | None = None,
    qk_descale: Tensor | None = None,
    pv_descale: Tensor | None = None,
    mask_type: str | None = None,
    calc_type: str | None = None,
    cache_mode: str | None = None,
    workspace: Tensor | None = None,
    output: Tensor,
    lse: Tensor,
) -> tuple[Tensor, Tensor]:
    """Paged attention in which all heads share one latent cache that is both key and value."""

@overload
def npu_paged_cache_load(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
) -> tuple[Tensor, Tensor]:
    """Gather whole sequences from two paged caches into packed tensors, bit for bit.

    key_cache, value_cache: ND, [blocks, block_size, H, D]; or NZ, [blocks, H*D/C0, block_size, C0],
        where C0 is 16 (32 for int8).
    block_table: int32 or int64 [B, max_blocks]. Entries that no token uses may hold anything.
    context_lens: [B] lengths, which add up to N. With cumsum, [B + 1] row offsets that end at N.
    seq_starts: [B], the token at which each sequence starts in its table row; 0 by default.
    key, value: optional tensors to write into. Their other rows keep their contents.

    Returns key and value in the caches' dtypes: [N, H, D] from ND caches, [N, H*D] from NZ ones.

    Traps:
    - A start is rounded down to a multiple of block_size.
    - NZ caches need key and value to be given, and 2-D: that is how the layout is told.
    - N depends on tensor values. Under torch.compile, pass key and value to avoid a data-dependent size.
    """

@overload
def npu_paged_cache_load(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
    key: Tensor,
    value: Tensor,
) -> tuple[Tensor, Tensor]:
    """Gather whole sequences from two paged caches into packed tensors, bit for bit."""

@overload
def npu_ring_mla(
    q_nope: Tensor,
    q_rope: Tensor,
    k_nope: Tensor,
    k_rope: Tensor,
    value: Tensor,
    mask: Tensor,
    seqlen: Tensor,
    head_num: int,
    kv_head_num: int,
    *,
    pre_out: Tensor | None = None,
    prev_lse: Tensor | None = None,
    qk_scale: float = 1.0,
    kernel_type: str | None = None,
    mask_type: str | None = None,
    input_layout: str | None = None,
    calc_type: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention over packed sequences with two-part keys, optionally merged with an earlier result.

    score = qk_scale * (q_nope . k_nope + q_rope . k_rope);  output = softmax(score) @ value

    q_nope, q_rope: floats [Tq, H, 128] and [Tq, H, 64], where H is head_num.
    k_nope, k_rope, value: [Tk, G, 128], [Tk, G, 64] and [Tk, G, 128], in the same dtype. G is
        kv_head_num, which divides H; 0 means H.
    seqlen: integer lengths on the CPU: [B] for queries and keys alike, or [2, B] with the queries' first.
    mask_type: "no_mask" (the default), or "mask_type_triu", where query i sees the keys up to i.
    mask: not read by the portable kernel. For "mask_type_triu" an NPU needs a [512, 512] strict upper
        triangle that holds a large negative number in float16, but 1 in bfloat16.
    calc_type: "calc_type_first_ring" (the default), or "calc_type_default", which merges the result with
        pre_out and prev_lse as if their keys had been attended to as well.
    pre_out, prev_lse: like the results. They may be the very tensors given as output and softmax_lse.
    kernel_type: "kernel_type_high_precision" (the default) or "kernel_type_default".
    input_layout: "type_bsnd", which is also what None means.
    output, softmax_lse: optional tensors to write into.

    Returns output [Tq, H, 128] and softmax_lse, float32 [H, Tq]. Rows of a sequence without keys, and
    spare rows, are not written; new results hold pre_out and prev_lse there, or else 0 and -inf.

    Traps:
    - The triangle starts at the first key even when there are more keys than queries, unlike in
      npu_multi_head_latent_attention.
    - softmax_lse has heads first.
    - "calc_type_default" is not the default.
    """

@overload
def npu_ring_mla(
    q_nope: Tensor,
    q_rope: Tensor,
    k_nope: Tensor,
    k_rope: Tensor,
    value: Tensor,
    mask: Tensor,
    seqlen: Tensor,
    head_num: int,
    kv_head_num: int,
    *,
    pre_out: Tensor | None = None,
    prev_lse: Tensor | None = None,
    qk_scale: float = 1.0,
    kernel_type: str | None = None,
    mask_type: str | None = None,
    input_layout: str | None = None,
    calc_type: str | None = None,
    output: Tensor,
    softmax_lse: Tensor,
) -> tuple[Tensor, Tensor]:
    """Attention over packed sequences with two-part keys, optionally merged with an earlier result."""

@overload
def npu_self_attention_prefix_encoder(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    block_tables: Tensor,
    seqlen: Sequence[int] | Tensor,
    kv_seqlen: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    *,
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
    mask_type: str | None = None,
) -> Tensor:
    """Prefill after a cached prefix, causal by default.

    query: floats [T, H, D] or [T, H*D]. Returns a new tensor like it, whose spare rows are unspecified.
    key, value: the paged caches, [N, bs, Hk, D] or [N, bs, Hk*D], in query's dtype.
    block_tables: int32 or int64 [B or more, W]. seqlen, kv_seqlen: the B query counts and key lengths.
    mask_type: None or "mask_type_causal_mask" ignores mask and slopes; "mask_type_norm_compress" takes a triangle,
        "mask_type_alibi_compress" linear ALiBi and "mask_type_alibi_compress_sort" (so spelt) square root ALiBi.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.

    Compressed ALiBi is always added. A table G [256, 256] is multiplied by slopes [H]. For the linear form G[a, b]
    is a - b and for the square root form sqrt(a - b), with +inf for b > a. A strip [H, S, 128] holds the first 128
    columns of the whole bias instead; slopes must then be given but are ignored.
    Trap: these tables hold distances, so the slopes must be negative.

    Prefill after a cached prefix, causal by default.

    query: floats [T, H, D] or [T, H*D]. output: the same shape and dtype, written and returned.
    key, value: the paged caches, [N, bs, Hk, D] or [N, bs, Hk*D], in query's dtype.
    block_tables: int32 or int64 [B or more, W]. seqlen, kv_seqlen: the B query counts and key lengths.
    mask_type: None or "mask_type_causal_mask" ignores mask and slopes; "mask_type_norm_compress" takes a triangle,
        "mask_type_alibi_compress" linear ALiBi and "mask_type_alibi_compress_sort" (so spelt) square root ALiBi.

    Each query's result is softmax(scale * q.k + bias) @ v over the keys of its own sequence, accumulated in
    float32. The scale is used as given: there is no implicit 1/sqrt(D). H query heads share Hk kv heads in
    consecutive groups; a kv head count of 0 means H. Lengths are per sequence, not cumulative, and stay on the
    CPU. Query and result rows are packed in sequence order; rows beyond the lengths are left as they are.

    Key j of sequence b is at [table[b, j // bs], j % bs] of the cache. The new tokens must be cached already and
    counted in the key lengths; no cache is written. Unused table entries and cache slots may hold anything.
    Trap: a sequence without keys keeps its table row but takes up no query, result or mask row.

    A triangle is [128, 128] or [2048, 2048], maybe tiled as [1, S/16, S, 16], and serves any length. Positions
    are cut into tiles of 128. A query sees all of earlier tiles and none of later ones; in its own, the mask's
    top-left corner decides. Masking above the diagonal gives causal attention, aligned to the end of the keys.

    Trap: the dtype decides how such a mask is read. A float16 or float32 one is added to the scores, so hide keys
    with -inf or -10000; a 1 hides nothing. A bfloat16, bool, int8 or uint8 one holds flags, and any non-zero entry
    hides its key. On Ascend a negative bfloat16 flag ruins the row, so use 1.

    Compressed ALiBi is always added. A table G [256, 256] is multiplied by slopes [H]. For the linear form G[a, b]
    is a - b and for the square root form sqrt(a - b), with +inf for b > a. A strip [H, S, 128] holds the first 128
    columns of the whole bias instead; slopes must then be given but are ignored.
    Trap: these tables hold distances, so the slopes must be negative.
    """

@overload
def npu_self_attention_prefix_encoder(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    block_tables: Tensor,
    seqlen: Sequence[int] | Tensor,
    kv_seqlen: Sequence[int] | Tensor,
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    *,
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
    mask_type: str | None = None,
    output: Tensor,
) -> Tensor:
    """Prefill after a cached prefix, causal by default."""
