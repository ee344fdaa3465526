"""The docs of the family's ops."""

ATTENTION = """Attention for training. Returns (output, softmax_max, softmax_sum, unused, seed, offset, numels).

input_layout is BSH, SBH, BSND, BNSD or TND, in any letter case; H is heads * head size. query has
head_num heads. key and value may have fewer, and value its own head size. TND needs actual_seq_qlen and
actual_seq_kvlen, as running totals without a leading 0; trailing zeros switch sequences off. Other
layouts ignore both. pse is [B, N, S, Sk], [1, N, S, Sk] or [B, N, 1, Sk]. sink is float32 [N].

    s = scale * (query @ key.T + pse)           softmax_max = max(visible s, sink)
    softmax_sum = sum(exp(visible s - softmax_max)) + exp(sink - softmax_max)
    output = dropout(exp(s - softmax_max) / softmax_sum) @ value

In atten_mask, non-zero hides a key. With Q queries, L keys and p = i + L - Q, query i sees key j if:

    sparse_mode 0    atten_mask[i, j] is 0, and i - pre_tockens <= j <= i + next_tockens
    sparse_mode 1    atten_mask[i, j] is 0
    sparse_mode 2    j <= i
    sparse_mode 3    j <= p
    sparse_mode 4    p - pre_tockens <= j <= p + next_tockens

Modes 0 and 1 take a mask [S, Sk], [1, 1, S, Sk], [B, 1, S, Sk] or [B, N, S, Sk]; for TND, [max Q, max L].
Modes 2 to 4 take a [2048, 2048] triangle for any length, and do not read it.

Traps:
- Without atten_mask every key is visible, whatever sparse_mode says. scale defaults to 1.
- The statistics are float32 [B, N, S, 8], each value 8 times. For TND the shape is [T, N, 8], but the
  memory holds an [N, Q, 8] block for each sequence, unless softmax_layout is "TND".
- A query that sees no key gives 0, with statistics of -FLT_MAX and FLT_MAX. Padding rows have 0 in all.
- With keep_prob below 1, seed and offset come from the device's generator, not from the arguments.
  torch.compile runs such a call eagerly, outside the graph; npu_fusion_attention_v3 stays inside.
- numels is an int, so a compiled graph serves one size. npu_fusion_attention_v3 takes dynamic sizes.
- dropout_mask is a stream of bits, as from _npu_dropout_gen_mask. An NPU's backward ignores it and uses
  seed and offset, so pass those that made it. The portable backward uses the mask itself.
- Gradients of the statistics are dropped, and the gradient of pse is 0: the NPU does not compute it.
- padding_mask, inner_precise, gen_mask_parallel and sync change nothing.
- The portable kernel refuses sparse_mode 5 to 8 with a mask, and pse with TND.
"""

ATTENTION_V2 = """npu_fusion_attention with rope parts and a choice of how pse is scaled.

query_rope and key_rope are laid out like query and key, and their product joins query @ key.T.
pse_type 1 adds pse before scaling, and 0 after.

Traps: the band is spelt pre_tokens and next_tokens here. The portable kernel refuses slopes in pse
(pse_type 2 and 3), which are all that q_start_idx and kv_start_idx affect.
"""

ATTENTION_V3 = """npu_fusion_attention for compiled graphs. It returns no numels.

The lengths are CPU tensors. The results seed and offset are int64 [1] on the CPU, and 0 without dropout.
"""

ATTENTION_OUT = (
    """With out, six tensors: writes the first three and returns all. It needs TND, and no sink or dropout."""
)

GRADIENTS = """The gradients of npu_fusion_attention. Returns (dq, dk, dv, dpse, dsink).

softmax_max, softmax_sum and attention_in (the output) are required. scale_value is the forward's scale.
With dropout, pass its seed, offset and numels; K is then keep / keep_prob, and otherwise 1.

    P = exp(s - softmax_max) / softmax_sum      dS = P * (K * (dy @ value.T) - sum(dy * attention_in))
    dq = scale * dS @ key      dk = scale * dS.T @ query      dv = (P * K).T @ dy

Traps: the statistics and the output are used as passed, so a block of keys can take those of the whole
sequence, as in ring attention. dpse is 0, or None without pse. Without sink, dsink has shape [0].
An NPU ignores softmax_in; the portable kernel takes a uint8 one for the forward's dropout_mask.
"""

GRADIENTS_V2 = """The gradients of npu_fusion_attention_v2. Returns (dq, dk, dv, dpse, dq_rope, dk_rope, dsink).

It follows npu_fusion_attention_grad. Without rope parts, their gradients are None.
"""

GRADIENTS_V3 = """The gradients of npu_fusion_attention_v3. Returns (dq, dk, dv, dpse, dsink).

It follows npu_fusion_attention_grad, with tensors for the lengths, seed and offset.
"""

GRADIENTS_OUT = """With out, five tensors: writes dq, dk and dv and returns all. It needs TND, and no sink."""

GEN_MASK = """The bits that attention's dropout uses for a seed and an offset, on the device of input.

Element e of size is bit e % 8 of byte e // 8. It is 1 (keep) with probability 1 - p. The result is
uint8, padded to a multiple of 16 bytes.

Traps: the portable bits are not an NPU's. parallel and sync change nothing.
"""
