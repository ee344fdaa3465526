"""What the ops' docs say."""

FUSED = """Attention for inference, over whole or paged keys: (output, lse).

query: in input_layout, with N = num_heads. BSH, BSND, BNSD, NSD, or packed, TND and NTD. A pair such as
    BNSD_BSND or TND_NTD also names the output's layout.
key, value: like query, with num_key_value_heads (0 means N). With block_table they are caches, by rank
    [blocks, block_size, Nk * D], [blocks, Nk, block_size, D] or [blocks, Nk, D / w, block_size, w].
query_rope, key_rope: further channels of query and key, already rotated.
actual_seq_lengths, actual_seq_lengths_kv: for each sequence. In a packed layout they are cumulative,
    except for the keys of a cache.
atten_mask: non-zero hides a key. [S, Sk], [B or 1, S, Sk] or [B or 1, 1, S, Sk], or larger, in sparse_mode
    0 (with the band of pre_tokens and next_tokens) and 1. Modes 2 (causal from the start), 3 (causal from
    the end) and 4 (a band from the end) need a [2048, 2048] mask, and do not read it.
pse_shift: [B or 1, N, S, Sk] or larger.
kv_padding_size: how many rows follow each sequence's keys, which then lie at the right.
antiquant scales and offsets: int8 keys and values, or int4 in int32, are (x + offset) * scale.
dequant_scale1, quant_scale1, dequant_scale2: for an int8 query, scale the scores, the weights and the output.
quant_scale2, quant_offset2: make the output int8(output * scale + offset).

    output = softmax(scale * q @ k.T + pse_shift) @ v

Traps: there is no implicit 1 / sqrt(D). A causal window holds pre_tokens + 1 keys. With one query row in an
unpacked layout, the query lengths and mode 0's band are ignored, and a 2-D mask is [B, Sk]. A query that
sees no key gets 0, and an lse of +inf. Without softmax_lse_flag, lse has shape [0]. As on the device,
inner_precise and key_rope_antiquant_scale change nothing, nor does block_size without block_table, nor
kv_padding_size with it or without kv lengths.
"""

FUSED_V2 = """npu_fused_infer_attention_score under newer names, with sinks and 8-bit latent attention.

learnable_sink: [N], an unscaled score that joins each softmax and has no value.
dequant_scale_key, dequant_offset_key, and the value's: keys and values are (x + offset) * scale.
dequant_scale_query: like query without D, for an 8-bit query with query_quant_mode 3. The key's and the
    value's scales then have one element.
out_dtype: the output's type for an 8-bit query; by default that of query_rope, or else float16.

Traps: with an 8-bit query, the rope product is scaled too. The other *_dtype arguments may only repeat
their tensors' dtypes. dequant_scale_key_rope and inner_precise change nothing.
"""

OUT = """Write the results into out = [output, lse], and return those.

Traps: nothing is resized. Unless lse is asked for, it is neither checked nor written. workspace is unused.
"""

WORKSPACE = "A workspace for the `.out` form, in the query's dtype. The portable kernel needs an empty one."

INFER_OUTPUT = "Two tensors with the shapes and dtypes of the results, for the `.out` form to fill."

PROMPT = """Prefill attention: npu_fused_infer_attention_score without caches or lse.

input_layout: BSH, BSND, BNSD, BNSD_BSND or TND. Only in TND may values differ from keys in size.
sparse_mode: 0 to 4; 10 to 14 mean the same.

Traps: next_tokens defaults to 0, so a mask in mode 0 is causal as well; without a mask nothing is causal.
padding_mask is unused, as on the device.
"""

INCREMENTAL = """Decode attention: npu_fused_infer_attention_score for one query row, without lse.

input_layout: BSH, BSND or BNSD.

Traps: actual_seq_lengths holds the lengths of the keys. A 2-D mask is [B, Sk]. padding_mask and
inner_precise change nothing.
"""

UPDATE = """Merge the results of attention over disjoint keys: (out, total).

lse: float32 [R] for each part.
local_out: [R, D] for each part.
update_type: 1 to return total; with 0 it is None.

    total = log(sum(exp(lse)))        out = sum(exp(lse - total) * local_out)

Traps: an lse of +inf marks an empty part, as -inf does. A row of empty parts gets 0 and -inf.
"""
