"""The manual of the latent attention ops."""

_CACHE_MODE = """cache_mode: the caches' layout. "krope_ctkv" (the default): [blocks, block_size, 1, width].
        "nzcache": [blocks, width/16, block_size, 16]. "int8_nzcache": as "nzcache", but the latent
        cache is int8 [blocks, 16, block_size, 32]."""

DECODE = f"""Paged attention in which all heads share one latent cache that is both key and value.

    score = qk_scale * (q_nope . ctkv + q_rope . k_rope);  output = softmax(score) @ ctkv

    q_nope, q_rope: floats [T, H, 512] and [T, H, 64]. q_nope is int8 under "int8_nzcache".
    ctkv, k_rope: the latent and rope caches, 512 and 64 wide, in the dtypes of q_nope and q_rope.
    block_tables: integers [B, max_blocks]. Entries past a sequence's length may hold anything.
    context_lens: B lengths, which count the queries' own tokens.
    q_headnum, kv_headnum: H and 1.
    return_lse: if given, the result is a pair. If it is false, the second is None, or lse unwritten.
    {_CACHE_MODE}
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

WORKSPACE = """The scratch memory that npu_multi_head_latent_attention needs for these arguments.

    Returns an uninitialised 1-D uint8 tensor on q_nope's device, to pass as workspace. The portable kernel
    needs none, so it checks the string options and gives a tensor of length 0. Nothing is written.
    """

RING = """Attention over packed sequences with two-part keys, optionally merged with an earlier result.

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

PREPROCESS = f"""Turn hidden states into latent attention's two query parts, and store their cache entries.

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
    {_CACHE_MODE}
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
