# Generated from the ops' declarations: do not edit.
from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

def _npu_dropout_gen_mask(
    input: Tensor,
    size: Sequence[int],
    p: float,
    seed: int,
    offset: int,
    *,
    parallel: bool | None = True,
    sync: bool | None = None,
) -> Tensor:
    """The bits that attention's dropout uses for a seed and an offset, on the device of input.

    Element e of size is bit e % 8 of byte e // 8. It is 1 (keep) with probability 1 - p. The result is
    uint8, padded to a multiple of 16 bytes.

    Traps: the portable bits are not an NPU's. parallel and sync change nothing.
    """

def _npu_fused_infer_attention_score_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | Tensor | None = None,
    actual_seq_lengths_kv: Sequence[int] | Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> Tensor:
    """A workspace for the `.out` form, in the query's dtype. The portable kernel needs an empty one.

    The portable kernel does not implement: query_padding_size, key_shared_prefix, value_shared_prefix,
    actual_shared_prefix_len, antiquant_mode, key_antiquant_mode, value_antiquant_mode.
    """

def _npu_fused_infer_attention_score_infer_output(
    query: Tensor,
    value: Tensor,
    *,
    input_layout: str = "BSH",
    quant_scale2: Tensor | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_lse_flag: bool = False,
    query_rope: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Two tensors with the shapes and dtypes of the results, for the `.out` form to fill."""

def _npu_fused_infer_attention_score_v2_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | Tensor | None = None,
    actual_seq_kvlen: Sequence[int] | Tensor | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    quant_scale_p: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: int | None = None,
    key_dtype: int | None = None,
    value_dtype: int | None = None,
    query_rope_dtype: int | None = None,
    key_rope_dtype: int | None = None,
    key_shared_prefix_dtype: int | None = None,
    value_shared_prefix_dtype: int | None = None,
    dequant_scale_query_dtype: int | None = None,
    dequant_scale_key_dtype: int | None = None,
    dequant_scale_value_dtype: int | None = None,
    dequant_scale_key_rope_dtype: int | None = None,
    out_dtype: int | None = None,
) -> Tensor:
    """A workspace for the `.out` form, in the query's dtype. The portable kernel needs an empty one.

    The portable kernel does not implement: quant_scale_p, key_quant_mode, value_quant_mode, key_shared_prefix_dtype,
    value_shared_prefix_dtype.
    """

def _npu_fused_infer_attention_score_v2_infer_output(
    query: Tensor,
    value: Tensor,
    *,
    query_dtype: int | None = None,
    value_dtype: int | None = None,
    input_layout: str = "BSH",
    quant_scale_out: Tensor | None = None,
    block_table: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    return_softmax_lse: bool = False,
    query_rope: Tensor | None = None,
    out_dtype: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Two tensors with the shapes and dtypes of the results, for the `.out` form to fill."""

def _npu_fusion_attention_grad_v3_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: Tensor | None = None,
    offset: Tensor | None = None,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> Tensor:
    """A uint8 workspace for npu_fusion_attention_grad_v3 with out. It needs layout TND, and computes nothing.

    The portable kernel does not implement: prefix.
    """

def _npu_fusion_attention_grad_v3_infer_output(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Tensor | None = None,
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Allocate the five results of npu_fusion_attention_grad_v3, for its out. Absent ones have shape [0]."""

def _npu_fusion_attention_v3_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> Tensor:
    """A uint8 workspace for npu_fusion_attention_v3 with out. It needs layout TND, and computes nothing.

    The portable kernel does not implement: prefix.
    """

def _npu_fusion_attention_v3_infer_output(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Allocate the output and both statistics of npu_fusion_attention_v3, for its out."""

def _npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo npu_moe_token_permute, and sum each token's rows weighted by probs [T, K]. The second result is
    permuted_tokens itself.

    Traps: without probs nothing is summed. A route is skipped, not multiplied, if its prob is 0 or its index is
    outside the rows. As with the vendor, restore_shape has no effect.

    The portable kernel does not implement: padded_mode.
    """

def fast_gelu(
    input: Tensor,
) -> Tensor:
    """input * sigmoid(1.702 * input), which is close to GELU."""

def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-05,
    additional_output: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Add a residual, then apply layer norm. Returns (y, mean, rstd, x).

    x1 and x2 have one shape, and gamma and beta its trailing part. mean and rstd are float32 [leading..., 1].

        x = x1 + x2        y = (x - mean) * rstd * gamma + beta

    Traps: y and x are float32 if x1 and x2 differ in dtype. An NPU fills x only with additional_output; the
    portable kernel always does. Only y and x carry gradients.
    """

def npu_add_layer_norm_backward(
    dy_opt: Tensor | None,
    x1: Tensor,
    x2: Tensor,
    rstd: Tensor,
    mean: Tensor,
    gamma: Tensor,
    dsum_opt: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_add_layer_norm. Returns (dx, dx, dgamma, dbeta).

    dy_opt and dsum_opt are the gradients of y and x; None is 0. dx has the dtype of x1.

    Traps: rstd comes before mean. dgamma and dbeta are float32. On an NPU the first two results are one tensor.
    """

def npu_add_rms_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    epsilon: float = 1e-06,
) -> tuple[Tensor, Tensor, Tensor]:
    """Add a residual, then normalise as npu_rms_norm does. Returns (y, rstd, x), where x = x1 + x2.

    Traps: the sum is rounded to the dtype of x1 before it is normalised (a 950 does not round it). Nothing is
    written, and there is no gradient. On a 310P rstd holds garbage.
    """

def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    output_mask: Sequence[bool] | None = None,
    y_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Add, RMS-normalise, and quantise each row, once or twice. Returns (y1, y2, s, scale1, scale2).

    s = x1 + x2, v = s / sqrt(mean(s ** 2) + epsilon) * gamma + beta, in float32

    gamma, beta: shaped like the last axes of x1, over which the mean is taken.
    smooth_scale1, smooth_scale2: (y, scale) is npu_dynamic_quant of v * smooth_scale.
    output_mask: which pairs are made. By default the first is, and the second if both smooth scales are given.
    y_dtype: int8 (the default), int4, FP8 or hifloat8.

    Traps: a pair that is not made is two 0-dim zeros.
    """

def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-06,
    div_mode: bool = True,
    dst_type: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Add, RMS-normalise, and quantise twice with given scales. Returns (y1, y2, s).

    s = x1 + x2, v = s / sqrt(mean(s ** 2) + epsilon) * gamma + beta, in float32

    gamma, beta: shaped like the last axes of x1, over which the mean is taken.
    scales1, zero_points1: shaped like gamma. y1 = Q(v / scales1 + zero_points1), or v * scales1 without div_mode.
    scales2, zero_points2: the same for y2. They are 1 and 0 if absent.
    dst_type: int8 (the default), FP8 or hifloat8.

    Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble.
    """

def npu_all_gather_base_mm(
    input: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    output_dtype: torch.dtype | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Gather input from the ranks of the group hcom, and multiply. Returns (gathered @ x2 + bias, gathered).

    input is [M, K], x2 [K, N] and bias [N]. gathered is [W * M, K], in the order of the ranks.
    The group is named by what get_hccl_comm_name gives, or by its group_name. It has W ranks, which all
    call together.

    Traps: without gather_output the second result has shape [0]. comm_mode changes nothing.

    The portable kernel does not implement: x1_scale, x2_scale, gather_index, comm_turn, output_dtype.
    """

def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: int | None = None,
    src_dtype: int | None = None,
) -> Tensor:
    """Dequantise x: (x + offset) * scale, in dst_dtype (float16 by default).

    x: int8, FP8, hifloat8 in uint8, or int4 in int32. src_dtype may only confirm that.
    scale, offset: one element, a vector along the last axis, or a shape that broadcasts.

    Traps: the offset is added. An int32 x gives 8 times its last size.
    """

@overload
def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One AdamW step, in place on out=(var, m, v), which it returns. Without out it raises.

    With d = grad, or -grad under maximize:

        m = beta1 * m + (1 - beta1) * d        v = beta2 * v + (1 - beta2) * d ** 2
        var = var * (1 - lr * weight_decay)
              - lr * (m / (1 - beta1_power * beta1)) / (sqrt(v / (1 - beta2_power * beta2)) + epsilon)

    Traps: the powers are those of the previous step, so 1 at the first. The schema does not show the writes.
    An NPU rounds the scalars to the tensors' dtype. max_grad_norm has an effect only with amsgrad, which the
    portable kernel refuses.
    """

@overload
def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """One AdamW step, in place on out=(var, m, v), which it returns. Without out it raises."""

def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Tensor, Tensor]:
    """Rotate query and key in place, as npu_rotary_mul would, and return them. It has no gradient.

    layout names the dimensions: "BSND", "SBND", "BNSD" or "TND"; any other text means "BSND". cos and sin have
    one head, and the full width D. rotary_mode is "half", "interleave", or "quarter" ("half" within each half).

    Traps: the schema does not show the writes.
    """

def npu_attention_update(
    lse: Sequence[Tensor],
    local_out: Sequence[Tensor],
    update_type: int,
) -> tuple[Tensor, Tensor]:
    """Merge the results of attention over disjoint keys: (out, total).

    lse: float32 [R] for each part.
    local_out: [R, D] for each part.
    update_type: 1 to return total; with 0 it is None.

        total = log(sum(exp(lse)))        out = sum(exp(lse - total) * local_out)

    Traps: an lse of +inf marks an empty part, as -inf does. A row of empty parts gets 0 and -inf.
    """

def npu_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    beta: Tensor | None = None,
    initial_state: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    scale: float | None = None,
    g: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The gated delta rule for prefill, from initial_state [B, Nv, Dv, Dk]. Returns (out, final_state).

    query, key: [T, Nk, Dk]. value: [T, Nv, Dv]. beta, g: [T, Nv]. actual_seq_lengths [B] holds lengths.
    Value head h uses key head h // (Nv / Nk), and has a state S [Dv, Dk]. For each token in turn:

        S = S * exp(g)        S = S + beta * outer(v - S @ k, k)        out = S @ (scale * q)

    Traps: g is a logarithm, and is not accumulated. The state has the value dimension first. Nothing is
    normalised. scale must be given. out [T, Nv, Dv] is always bfloat16, and 0 past the last sequence.
    """

def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    """GPT-OSS's SwiGLU. The result is shaped like x, with dim halved. It has no gradient.

    x is read as a matrix whose columns are dim and all later dimensions. a and b are its even and odd columns
    if interleaved, else its halves.

        a = min(a, limit)        y = a * sigmoid(alpha * a) * (clamp(b, -limit, limit) + bias)

    Traps: group_index [G] holds counts of rows. Rows past their sum are unwritten on an NPU, and 0 here.
    """

def npu_convert_weight_to_int4pack(
    weight: Tensor,
    inner_k_tiles: int = 0,
) -> Tensor:
    """Pack the last axis of a contiguous 2-D or 3-D weight 8 to 1, the first in the lowest nibble.

    weight: int32, which gives its low 4 bits, or float32, which gives the e2m1 code of its value cut to one
        fraction bit, or 0 if there is none. The result keeps the dtype.

    Traps: a float32 result holds bits, not numbers. inner_k_tiles has no effect.
    """

def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """torch's cross entropy of input [N, C], for the classes in target [N] and their weight [C].

    Returns (loss, log_softmax(input), zloss, lse_for_zloss), all in the dtype of input. The last two are empty.

    Traps: under reduction "mean" or "sum" the loss has shape [1]. The second result carries no gradient.

    The portable kernel does not implement: lse_square_scale_for_zloss, return_zloss.
    """

def npu_cross_entropy_loss_backward(
    grad_loss: Tensor,
    log_prob: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    grad_zloss: Tensor | None = None,
    lse_for_zloss: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
) -> Tensor:
    """The gradient [N, C] of npu_cross_entropy_loss, from its second result, in the dtype of grad_loss.

    Without a z-loss, grad_zloss and lse_for_zloss have no effect.

    The portable kernel does not implement: lse_square_scale_for_zloss.
    """

def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: int | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantise x [..., 2H], apply SwiGLU, and quantise. Returns (y [..., H], float32 scale [...]).

    v = (x + int32 bias) * weight_scale * activation_scale + float bias for int32 x, else x
    u = silu(a) * b, where a is the right half of v, or the left with activate_left, and b the other
    quant_mode 0: y = Q(u / quant_scale + quant_offset), and scale is 0
    quant_mode 1: npu_dynamic_quant of u * quant_scale

    group_index: [G] counts of rows. Rows after the groups give 0.
    weight_scale, bias: [G, 2H]. quant_scale, quant_offset: [G] or [G, H]. One group needs no first axis.
    activation_scale: a value for each row.
    swiglu_mode: 1 and 2 cap a and clamp b at clamp_limit; u = a * sigmoid(glu_alpha * a) * (b + glu_bias).
        In mode 1, a is the even columns and b the odd ones, whatever activate_left says.
    dst_type: int8 (the default), FP8 or hifloat8.

    Traps: group_index holds counts, unlike npu_dynamic_quant's. quant_mode 0 divides by quant_scale.
    """

def npu_dtype_cast(
    input: Tensor,
    dtype: int,
    input_dtype: int | None = None,
) -> Tensor:
    """input.to(dtype), always as a new tensor. dtype is a torch.dtype, or one of torch_npu's codes.

    The portable kernel refuses the packed types and hifloat8, and an input_dtype other than that of input.
    """

def npu_dtype_cast_backward(
    grad: Tensor,
    dtype: torch.dtype,
    grad_dtype: int | None = None,
    input_dtype: int | None = None,
) -> Tensor:
    """The gradient of npu_dtype_cast: grad.to(dtype), as a new tensor.

    For the portable kernel, grad_dtype and input_dtype may only repeat the dtype of grad, and dtype.
    """

def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: int = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Quantise x [M, N] or [B, M, N] in tiles of row_block_size by col_block_size. Returns (y, scale).

    scale = max|tile| / qmax in float32, y = Q(x / scale)

    dst_type: int8, FP8, or hifloat8 with round_mode "round".

    Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble.

    Traps: a positive min_scale is a ceiling: scale is at most 1 / min_scale.

    The portable kernel does not implement: dst_type_max.
    """

def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: int = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Quantise to FP8 or FP4 in blocks along axis, each with an e8m0 scale. Returns (y, scale).

    y: like input for FP8. FP4, the default, is uint8 with the last size halved, whichever axis is quantised.
    scale: uint8. It has pairs of blocks at axis, and a further last axis of 2. An unused slot holds 0.
    scale_alg: 0 puts a block's largest exponent at the type's, so values may saturate. 1, for FP8, takes the
        smallest scale at which neither they nor max_low_bound do.
    round_mode: "rint"; for FP4 also "round" (ties away from zero) and "floor".

    Traps: FP4 must be named by torch_npu's codes, 296 (e2m1) or 297 (e1m2).

    The portable kernel does not implement: dst_type_max.
    """

def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Quantise each row by its largest magnitude. Returns (y, float32 scale).

    scale = max|v| / qmax, y = Q(v / scale). A row of zeros gives zeros.

    input: [..., D]. v is input * smooth_scales.
    smooth_scales: [D], or [G, D] with group_index [G], the cumulative ends of the groups among all rows.
    dst_type: int8 (the default), FP8, hifloat8, or torch.quint4x2 for int4. qmax is its largest value.
    quant_mode: "pertoken" gives a scale for each row, "pertensor" one in all, and "perchannel" one for each
        column of each matrix; smooth_scales then has a value for each row.

    Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble.

    The portable kernel does not implement: dst_type_max.
    """

def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Quantise each row by its range. Returns (y, float32 scale, float32 offset).

    scale = max((max v - min v) / the type's range, 1e-12), offset = qmax - max v / scale
    y = Q(v / scale + offset)

    input: [..., D]. v is input * smooth_scales.
    smooth_scales: [D], or [G, D] with group_index [G], the cumulative ends of the groups among all rows.
    dst_type: int8 (the default), FP8, hifloat8, or torch.quint4x2 for int4. qmax is its largest value.
    quant_mode: "pertoken" gives a scale for each row, "pertensor" one in all, and "perchannel" one for each
        column of each matrix; smooth_scales then has a value for each row.

    Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble.

    Traps: offset is not rounded.

    The portable kernel does not implement: dst_type_max.
    """

def npu_fast_gelu(
    input: Tensor,
) -> Tensor:
    """input * sigmoid(1.702 * input), which is close to GELU."""

def npu_fast_gelu_backward(
    grad: Tensor,
    input: Tensor,
) -> Tensor:
    """The gradient of npu_fast_gelu."""

@overload
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | Tensor | None = None,
    actual_seq_lengths_kv: Sequence[int] | Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """Attention for inference, over whole or paged keys: (output, lse).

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

    The portable kernel does not implement: query_padding_size, key_shared_prefix, value_shared_prefix,
    actual_shared_prefix_len, antiquant_mode, key_antiquant_mode, value_antiquant_mode.

    Write the results into out = [output, lse], and return those.

    Traps: nothing is resized. Unless lse is asked for, it is neither checked nor written. workspace is unused.

    The portable kernel does not implement: query_padding_size, key_shared_prefix, value_shared_prefix,
    actual_shared_prefix_len, antiquant_mode, key_antiquant_mode, value_antiquant_mode.
    """

@overload
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | Tensor | None = None,
    actual_seq_lengths_kv: Sequence[int] | Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
    workspace: Tensor | None = None,
    out: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Attention for inference, over whole or paged keys: (output, lse)."""

@overload
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | Tensor | None = None,
    actual_seq_kvlen: Sequence[int] | Tensor | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    quant_scale_p: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: int | None = None,
    key_dtype: int | None = None,
    value_dtype: int | None = None,
    query_rope_dtype: int | None = None,
    key_rope_dtype: int | None = None,
    key_shared_prefix_dtype: int | None = None,
    value_shared_prefix_dtype: int | None = None,
    dequant_scale_query_dtype: int | None = None,
    dequant_scale_key_dtype: int | None = None,
    dequant_scale_value_dtype: int | None = None,
    dequant_scale_key_rope_dtype: int | None = None,
    out_dtype: int | None = None,
) -> tuple[Tensor, Tensor]:
    """npu_fused_infer_attention_score under newer names, with sinks and 8-bit latent attention.

    learnable_sink: [N], an unscaled score that joins each softmax and has no value.
    dequant_scale_key, dequant_offset_key, and the value's: keys and values are (x + offset) * scale.
    dequant_scale_query: like query without D, for an 8-bit query with query_quant_mode 3. The key's and the
        value's scales then have one element.
    out_dtype: the output's type for an 8-bit query; by default that of query_rope, or else float16.

    Traps: with an 8-bit query, the rope product is scaled too. The other *_dtype arguments may only repeat
    their tensors' dtypes. dequant_scale_key_rope and inner_precise change nothing.

    The portable kernel does not implement: quant_scale_p, key_quant_mode, value_quant_mode, key_shared_prefix_dtype,
    value_shared_prefix_dtype.

    Write the results into out = [output, lse], and return those.

    Traps: nothing is resized. Unless lse is asked for, it is neither checked nor written. workspace is unused.

    The portable kernel does not implement: quant_scale_p, key_quant_mode, value_quant_mode, key_shared_prefix_dtype,
    value_shared_prefix_dtype.
    """

@overload
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | Tensor | None = None,
    actual_seq_kvlen: Sequence[int] | Tensor | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    quant_scale_p: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: int | None = None,
    key_dtype: int | None = None,
    value_dtype: int | None = None,
    query_rope_dtype: int | None = None,
    key_rope_dtype: int | None = None,
    key_shared_prefix_dtype: int | None = None,
    value_shared_prefix_dtype: int | None = None,
    dequant_scale_query_dtype: int | None = None,
    dequant_scale_key_dtype: int | None = None,
    dequant_scale_value_dtype: int | None = None,
    dequant_scale_key_rope_dtype: int | None = None,
    out_dtype: int | None = None,
    workspace: Tensor | None = None,
    out: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """npu_fused_infer_attention_score under newer names, with sinks and 8-bit latent attention."""

def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Attention for training. Returns (output, softmax_max, softmax_sum, unused, seed, offset, numels).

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

    The portable kernel does not implement: prefix.
    """

def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_fusion_attention. Returns (dq, dk, dv, dpse, dsink).

    softmax_max, softmax_sum and attention_in (the output) are required. scale_value is the forward's scale.
    With dropout, pass its seed, offset and numels; K is then keep / keep_prob, and otherwise 1.

        P = exp(s - softmax_max) / softmax_sum      dS = P * (K * (dy @ value.T) - sum(dy * attention_in))
        dq = scale * dS @ key      dk = scale * dS.T @ query      dv = (P * K).T @ dy

    Traps: the statistics and the output are used as passed, so a block of keys can take those of the whole
    sequence, as in ring attention. dpse is 0, or None without pse. Without sink, dsink has shape [0].
    An NPU ignores softmax_in; the portable kernel takes a uint8 one for the forward's dropout_mask.

    The portable kernel does not implement: prefix.
    """

def npu_fusion_attention_grad_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    pse_type: int = 1,
    q_start_idx: Sequence[int] | None = None,
    kv_start_idx: Sequence[int] | None = None,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_fusion_attention_v2. Returns (dq, dk, dv, dpse, dq_rope, dk_rope, dsink).

    It follows npu_fusion_attention_grad. Without rope parts, their gradients are None.

    The portable kernel does not implement: prefix.
    """

@overload
def npu_fusion_attention_grad_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: Tensor | None = None,
    offset: Tensor | None = None,
    prefix: Sequence[int] | Tensor | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_fusion_attention_v3. Returns (dq, dk, dv, dpse, dsink).

    It follows npu_fusion_attention_grad, with tensors for the lengths, seed and offset.

    The portable kernel does not implement: prefix.

    With out, five tensors: writes dq, dk and dv and returns all. It needs TND, and no sink.

    The portable kernel does not implement: prefix.
    """

@overload
def npu_fusion_attention_grad_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: Tensor | None = None,
    offset: Tensor | None = None,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    workspace: Tensor | None = None,
    out: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_fusion_attention_v3. Returns (dq, dk, dv, dpse, dsink)."""

def npu_fusion_attention_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    pse_type: int = 1,
    q_start_idx: Sequence[int] | None = None,
    kv_start_idx: Sequence[int] | None = None,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """npu_fusion_attention with rope parts and a choice of how pse is scaled.

    query_rope and key_rope are laid out like query and key, and their product joins query @ key.T.
    pse_type 1 adds pse before scaling, and 0 after.

    Traps: the band is spelt pre_tokens and next_tokens here. The portable kernel refuses slopes in pse
    (pse_type 2 and 3), which are all that q_start_idx and kv_start_idx affect.

    The portable kernel does not implement: prefix.
    """

@overload
def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | Tensor | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """npu_fusion_attention for compiled graphs. It returns no numels.

    The lengths are CPU tensors. The results seed and offset are int64 [1] on the CPU, and 0 without dropout.

    The portable kernel does not implement: prefix.

    With out, six tensors: writes the first three and returns all. It needs TND, and no sink or dropout.

    The portable kernel does not implement: prefix.
    """

@overload
def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    workspace: Tensor | None = None,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """npu_fusion_attention for compiled graphs. It returns no numels."""

def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Fill key [N, H, Dk] and value [N, H, Dv], sequence after sequence, from caches [blocks, block_size, H, D].

    block_tables is [B, columns]. seq_lens holds B lengths, or B + 1 offsets with is_seq_lens_cumsum.
    seq_offset [B] says where in its blocks each sequence starts.

    Traps: seq_offset is rounded down to a block. A column past the table, or a block outside the cache, gives
    zeros. It stops after N rows, and leaves spare rows alone. The portable kernel refuses FRACTAL_NZ caches.
    """

def npu_gather_pa_kv_cache_functional(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> tuple[Tensor, Tensor]:
    """npu_gather_pa_kv_cache without writes: its results, and then an updated clone of key and of value."""

def npu_geglu(
    input: Tensor,
    dim: int = -1,
    approximate: int = 1,
    activate_left: bool = False,
) -> tuple[Tensor, Tensor]:
    """Gate one half of input along dim by the GELU of the other. Returns (other * gelu(gate), gelu(gate)).

    Traps: the gate is the second half unless activate_left. approximate is 0 for the erf form and 1, the
    default, for tanh. Only the first result carries a gradient.
    """

def npu_geglu_grad(
    grad_output: Tensor,
    input: Tensor,
    gelu: Tensor,
    dim: int = -1,
    approximate: int = 1,
    activate_left: bool = False,
) -> Tensor:
    """The gradient of npu_geglu, shaped like input. gelu is that op's second result."""

def npu_gelu(
    input: Tensor,
    *,
    approximate: str = "none",
) -> Tensor:
    """GELU. approximate is "none" for the erf form, or "tanh"."""

def npu_gelu_backward(
    grad_output: Tensor,
    input: Tensor,
    *,
    approximate: str = "none",
) -> Tensor:
    """The gradient of npu_gelu. The two tensors broadcast, and their dtypes promote."""

def npu_gelu_mul(
    input: Tensor,
    *,
    approximate: str = "none",
) -> Tensor:
    """gelu(a) * b, where a and b are the halves of the last dimension. It has no gradient.

    approximate is "none" for the erf form, or "tanh".
    """

def npu_gemma_rms_norm(
    input: Tensor,
    gamma: Tensor,
    epsilon: float = 1e-06,
) -> tuple[Tensor, Tensor]:
    """npu_rms_norm with a weight of 1 + gamma, added in float32. Returns (y, rstd). It has no gradient."""

@overload
def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    offset: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    group_list: Sequence[int] | None = None,
    activation_input: Sequence[Tensor] | None = None,
    activation_quant_scale: Sequence[Tensor] | None = None,
    activation_quant_offset: Sequence[Tensor] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    output_dtype: torch.dtype | None = None,
) -> list[Tensor]:
    """Multiply each group of rows by its own expert's weight. The result is a list.

    weight: one [E, K, N] or E of [K, N]. bias, scale and the antiquant lists are stacked or listed likewise.
    group_list: by group_list_type, 0: cumulative ends; 1: counts; 2: rows of (expert, count), up to the first
        count of 0. Rows after the groups give 0, and groups after the rows are cut off.
    group_type: -1 pairs x[i] with weight[i]; 0 cuts x [M, K] by rows, or takes an x per expert; 2 cuts K, for
        the weights' gradient: x [M, K] and weight [K, N] give [groups, M, N].
    split_item: 0 or 1 for a result per group, 2 or 3 for one result.
    output_dtype: by default that of x.

    For one expert, with p its rows of per_token_scale, the first mode that fits:

    MX: e8m0 p, and e8m0 scale or antiquant_scale. As npu_quant_matmul.
    Weight only: antiquant_scale [N] or [groups, N]. As npu_weight_quant_batchmatmul.
    W4A8: int8 x, int4 weight, scale [N] or [groups, N]. ((x - 8) @ (weight * scale) + bias) * p
    W4A4: both int4. (x @ (weight * scale)) * p
    Blocks: 8-bit floats, p [M, K/128], scale [K/128, N/128]. As npu_quant_matmul.
    W8A8: scale [N] or one value. (x @ weight + int32 bias) * scale * p + float bias, and for a 16-bit result
        then act_type: 1 ReLU, 2 tanh GELU, 4 v * sigmoid(1.702 v), 5 SiLU.
    Floats: x @ weight + bias

    An int32 operand holds 8 int4, the first in the lowest nibble, and a float32 weight beside another x
    holds 8 e2m1. A *_dtype argument says how to read a tensor's bytes, as hifloat8 and FP4 (2 to a byte) need.
    A weight is packed along N if it has K rows, else along K. A one-byte scale is e8m0, and an int64 one is
    packed as by npu_trans_quant_param.

    Traps: group_type must be given. There is no derivative: trainers wrap the op in an autograd.Function.
    An int32 result ignores scale. tuning_config is a hint without effect.

    The portable kernel does not implement: offset, activation_input, activation_quant_scale,
    activation_quant_offset.

    With a Python list as group_list: group_type 0, with cumulative ends.

    Traps: as the vendor's does, this overload ignores group_type, group_list_type, act_type and per_token_scale.

    The portable kernel does not implement: offset, activation_input, activation_quant_scale,
    activation_quant_offset.
    """

@overload
def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    offset: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    group_list: Tensor | None = None,
    activation_input: Sequence[Tensor] | None = None,
    activation_quant_scale: Sequence[Tensor] | None = None,
    activation_quant_offset: Sequence[Tensor] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: int | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> list[Tensor]:
    """Multiply each group of rows by its own expert's weight. The result is a list."""

def npu_grouped_matmul_add(
    input: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    """Add each expert's weight gradient to input, and return a copy of it.

    input[g] += x[rows of g].T @ weight[rows of g], in float32

    input: float32 [G, M, N] or [G * M, N].
    x, weight: [K, M] and [K, N].
    group_list: [G] cumulative ends, or counts with group_list_type 1.

    Traps: input is written, although the name and the schema do not say so.

    The portable kernel does not implement: transpose_x, transpose_weight, group_type.
    """

def npu_grouped_matmul_add_(
    input: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    """Add each expert's weight gradient to input, and return input.

    input[g] += x[rows of g].T @ weight[rows of g], in float32

    input: float32 [G, M, N] or [G * M, N].
    x, weight: [K, M] and [K, N].
    group_list: [G] cumulative ends, or counts with group_list_type 1.

    The portable kernel does not implement: transpose_x, transpose_weight, group_type.
    """

def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A grouped W8A8 or W4A8 matmul, SwiGLU, and quantisation to int8. Returns (y, scale, a 0-dim zero).

    C [M, N] is the product of npu_grouped_matmul in float32, with weight_scale as scale and x_scale as
    per_token_scale. silu(left half of C) * right half is quantised row by row, into y [M, N/2] and a float32
    scale [M]. Rows after the groups give 0. A 5-D weight is tiled, [E, N/c, K/16, 16, c].

    group_list: cumulative ends.
    bias: [E, N], W4A8's correction for multiplying x - 8.

    Traps: weight_scale tells N, and further columns of weight are left out.

    The portable kernel does not implement: offset.
    """

def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Sequence[Tensor] | None = None,
    bias: Tensor | None = None,
    dequant_mode: int | None = 0,
    dequant_dtype: int | None = 6,
    quant_mode: int | None = 0,
    quant_dtype: int | None = 1,
    group_list_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    weight_scale_dtype: int | None = None,
    x_scale_dtype: int | None = None,
) -> tuple[Tensor, Tensor]:
    """A grouped quantised matmul, SwiGLU, and quantisation. Returns (y, scale).

    C [M, N] is the product of npu_grouped_matmul in float32, with weight_scale as scale and x_scale as
    per_token_scale. silu(left half of C) * right half is quantised row by row, into y [M, N/2] and a float32
    scale [M]. Rows after the groups give 0. A 5-D weight is tiled, [E, N/c, K/16, 16, c].

    group_list: cumulative ends, or counts with group_list_type 1.
    weight_assist_matrix: [E, N], W4A8's correction for multiplying x - 8.
    smooth_scale: [E] or [E, N/2], which W4A4 multiplies by before it quantises.
    quant_dtype: FP8 or hifloat8. Any other means int8.
    quant_mode: 2, with weight_scale_dtype set, is MX. The SwiGLU is rounded to bfloat16, y is FP8 or packed
        FP4, and scale is float8_e8m0fnu [M, N/128, 2].

    Traps: the positional arguments are not in the first version's order. The shapes tell the mode, so
    dequant_mode has no effect; nor have dequant_dtype and tuning_config.

    The portable kernel does not implement: bias.
    """

def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """Decode attention: npu_fused_infer_attention_score for one query row, without lse.

    input_layout: BSH, BSND or BNSD.

    Traps: actual_seq_lengths holds the lengths of the keys. A 2-D mask is [B, Sk]. padding_mask and
    inner_precise change nothing.
    """

def npu_interleave_rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
) -> Tensor:
    """DeepSeek's rotary embedding of x [B, N, S, D], with cos and sin [B, 1, S or 1, D]. It has no gradient.

    It puts the even channels before the odd ones, then rotates as npu_rotary_mul's "half" does.

    Traps: the result stays in the new order.
    """

def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    epsilon: float = 1e-05,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Normalise and rotate MLA's compressed keys, and cache them. Returns (k_cache, ckv_cache, k, c).

    kv is [B, 1, S, C + R], gamma [C], and cos and sin [B, 1, S, R].

        c = rms_norm(kv[..., :C], gamma)        k = npu_interleave_rope(kv[..., C:], cos, sin)

    With v [B, 1, S, 128], k is the norm of all of kv with its first R channels rotated, and c = v.
    cache_mode "Norm": the caches are [B, 1, L, width], and index [B, S] holds rows.
    "PA", "PA_BNSD", "PA_NZ": the caches are [blocks, block_size, 1, width], and index [B * S] holds slots.
    "PA_BLK_BNSD", "PA_BLK_NZ": index [B * ceil(S / block_size)] holds a slot of each block to fill.
    An int8 cache gets its values times k_rope_scale [R] or c_kv_scale [C].

    Traps: the schema does not show the writes, and the rope cache comes first. A negative index is padding. The
    NZ modes keep the shape and reorder each block. A v of another width is ignored, as on an NPU. An NPU fills k
    and c only with is_output_kv in a "PA" mode; the portable kernel always does.

    The portable kernel does not implement: k_rope_offset, c_kv_offset.
    """

def npu_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    return_value: bool = False,
) -> tuple[Tensor, Tensor]:
    """Choose the best keys for each query: (indices, scores), each [B, S, 1, sparse_count] or [T, 1, ...].

    query: BSND or TND.
    key: in the query's layout with one head, or PA_BSND, a cache [blocks, block_size, 1, D] with block_table.
    weights: like query without D.
    actual_seq_lengths_query, actual_seq_lengths_key: [B]; cumulative for TND, optional for BSND.
    sparse_mode: 3 is causal from the end; 0 hides nothing.

        score[i, j] = sum over h of weights[i, h] * max(0, q[i, h] . k[j])

    Traps: indices count within the sequence and go by falling score, ties by position; the rest are -1, with
    a score of -inf. Without return_value, scores has shape [0].
    The scores have a gradient, but not with a cache.

    The portable kernel does not implement: pre_tokens, next_tokens.
    """

def npu_lightning_indexer_grad(
    query: Tensor,
    key: Tensor,
    dy: Tensor,
    sparse_indices: Tensor,
    weights: Tensor,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of npu_lightning_indexer's scores: (d_query, d_key, d_weights).

    sparse_indices, dy: the forward's indices, and the gradient of its scores.
    layout: BSND or TND, for query and key alike.

    Traps: the wheel does not document this op, so the portable kernel is the forward's exact derivative.

    The portable kernel does not implement: pre_tokens, next_tokens.
    """

def npu_mla_prolog_v2(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    cache_index: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """npu_mla_prolog_v3 without its factors and its per-tile mode. The dtypes pick the mode.

    Returns (query, query_rope, kv_cache, kr_cache, dequant_scale_q_nope).

    Traps: the schema does not show that the caches are written. In the per-tensor mode quant_scale_ckv is
    [1, C], and only its first element counts. In the others the last result is [1]: unwritten on an NPU, 0 here.
    """

def npu_mla_prolog_v3(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    actual_seq_len: Tensor | None = None,
    k_nope_clip_alpha: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    kv_cache_quant_mode: int = 0,
    query_quant_mode: int = 0,
    ckvkr_repo_mode: int = 0,
    quant_scale_repo_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
    token_x_dtype: int | None = None,
    weight_dq_dtype: int | None = None,
    weight_uq_qr_dtype: int | None = None,
    weight_dkv_kr_dtype: int | None = None,
    kv_cache_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Everything before MLA's attention: project the queries, and project and cache the keys.

    Returns (query, query_rope, dequant_scale_q_nope, query_norm, dequant_scale_q_norm). An unused one is [0].

    token_x: [T, He] or [B, S, He]. The tables [..., R], cache_index and the results follow its leading sizes.
    weight_dq [He, Cq], weight_uq_qr [Cq, N * (D + R)], weight_uk [N, D, C], weight_dkv_kr [He, C + R].
    kv_cache, kr_cache: [blocks, block_size, 1, C or R]; cache_mode "PA_NZ" reorders each block.

        cq = rms_norm(token_x @ weight_dq) * qc_qr_scale        (query_norm, with query_norm_flag)
        qn, qr = cq @ weight_uq_qr        query = qn @ weight_uk        query_rope = interleave_rope(qr)
        c, kr = token_x @ weight_dkv_kr
        kv_cache gets rms_norm(c) * kc_scale, and kr_cache gets interleave_rope(kr)

    weight_quant_mode 1: weight_uq_qr is int8, and cq * smooth_scales_cq is quantised for each token.
        2: so are token_x, weight_dq and weight_dkv_kr. Each int8 input has its dequant_scale_*.
    kv_cache_quant_mode 2 (weight mode 1): both caches are int8, and get their values times quant_scale_ck*.
        1 (weight mode 2, query_quant_mode 1): kv_cache is int8, with one scale z = quant_scale_ckv. query is int8
        with dequant_scale_q_nope [T, N, 1], and query_rope is multiplied by z / dequant_scale_q_nope.
        3 (weight mode 1 or 2, both *_repo_mode 1): a row of kv_cache holds int8 tiles of tile_size, clipped at
        k_nope_clip_alpha times their peak, then the rope part as bfloat16, then each tile's float32 scale.
        kr_cache is untouched. tile_size matters only here.

    Traps: sin comes before cos. A negative slot is not cached, but its token gets a query. The portable kernel
    refuses the 950's weight modes 3 to 5, and cache modes other than "PA_BSND" and "PA_NZ".

    The portable kernel does not implement: actual_seq_len, token_x_dtype, weight_dq_dtype, weight_uq_qr_dtype,
    weight_dkv_kr_dtype, kv_cache_dtype.
    """

def npu_mla_prolog_v3_functional(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    actual_seq_len: Tensor | None = None,
    k_nope_clip_alpha: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    kv_cache_quant_mode: int = 0,
    query_quant_mode: int = 0,
    ckvkr_repo_mode: int = 0,
    quant_scale_repo_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
    token_x_dtype: int | None = None,
    weight_dq_dtype: int | None = None,
    weight_uq_qr_dtype: int | None = None,
    weight_dkv_kr_dtype: int | None = None,
    kv_cache_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """npu_mla_prolog_v3 without writes: its results, and then an updated clone of kv_cache and of kr_cache.

    The portable kernel does not implement: actual_seq_len, token_x_dtype, weight_dq_dtype, weight_uq_qr_dtype,
    weight_dkv_kr_dtype, kv_cache_dtype.
    """

def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    y_dtype: int | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    dequant_scale_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Tensor:
    """Sum x1 @ x2 + bias + x3 over the ranks of the group hcom.

    x1 is [M, K] or [B, S, K], x2 [K, N] and bias [N]. x3 is shaped like the result.
    The group is named by what get_hccl_comm_name gives, or by its group_name. It has W ranks, which all
    call together.

    Traps: bias and x3 are added before the sum, so once for each rank.
    The sum is made in float32, where an NPU rounds each rank's part first. comm_mode changes nothing.

    The portable kernel does not implement: reduce_op, antiquant_scale, antiquant_offset, dequant_scale,
    pertoken_scale, comm_quant_scale_1, comm_quant_scale_2, antiquant_group_size, comm_turn, group_sizes, y_dtype,
    x1_dtype, x2_dtype, dequant_scale_dtype, pertoken_scale_dtype, comm_quant_mode.
    """

def npu_mm_reduce_scatter_base(
    input: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    comm_turn: int = 0,
    output_dtype: torch.dtype | None = None,
    comm_mode: str | None = None,
) -> Tensor:
    """Sum input @ x2 + bias over the ranks of the group hcom, and give each rank its M / W rows.

    input is [M, K], x2 [K, N] and bias [N].
    The group is named by what get_hccl_comm_name gives, or by its group_name. It has W ranks, which all
    call together.

    Traps: bias is added before the sum, so once for each rank.
    The sum is made in float32, where an NPU rounds each rank's part first. comm_mode changes nothing.

    The portable kernel does not implement: reduce_op, x1_scale, x2_scale, comm_turn, output_dtype.
    """

def npu_moe_compute_expert_tokens(
    sorted_expert_for_source_row: Tensor,
    num_expert: int,
) -> Tensor:
    """The running total of rows for each expert, from sorted ids. Ids of num_expert or more count nowhere."""

def npu_moe_distribute_combine_v2(
    expand_x: Tensor,
    expert_ids: Tensor,
    assist_info_for_combine: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> Tensor:
    """Send the experts' rows back, and sum each token's, weighted by the float32 expert_scales [T, K].

    expand_x has the rows in the order of npu_moe_distribute_dispatch_v2. assist_info_for_combine and
    ep_send_counts are that op's third and fifth results. Give both ops the same group, ids, mask and global_bs.

    Traps: a masked token's row is unwritten on an NPU, and 0 here. comm_quant_mode compresses rows in transit
    only on an NPU. tp_send_counts and expand_scales are not read.
    tp_world_size must be 0 or 1, and group_tp and tp_rank_id then change nothing. Nor does comm_alg.
    An NPU adds waiting times to performance_info; the portable kernel leaves it alone.

    The portable kernel does not implement: elastic_info, expert_shard_type, shared_expert_rank_num, zero_expert_num,
    copy_expert_num, const_expert_num, shared_expert_x, ori_x, const_expert_alpha_1, const_expert_alpha_2,
    const_expert_v.
    """

def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    elastic_info: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
    y_dtype: int | None = None,
    x_dtype: int | None = None,
    scales_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Send each token to the ranks that own its experts.

    Returns (expand_x, dynamic_scales, assist_info_for_combine, expert_token_nums, ep_recv_counts,
    tp_recv_counts, expand_scales).

    The group is named by what get_hccl_comm_name gives, or by its group_name. It has W ranks, which all
    call together. Rank c owns the L = moe_expert_num / W experts from c * L on.

    x: [T, H]. expert_ids and the float32 expert_scales: [T, K].
    x_active_mask: bools [T] or [T, K]. False turns a route off, whatever its id.
    global_bs: W times the largest T. It may be 0 if all ranks have the same T.
    quant_mode: 2 gives int8 rows and their scales, after multiplying by scales [moe_expert_num, H] if given.
        4, with a y_dtype of float8_e4m3fn, gives MX rows and uint8 scales.
    expand_x: [global_bs * min(L, K), H]. Its rows are sorted by local expert, source rank and token.
    expert_token_nums: int64 [L], the rows of each expert; running totals with expert_token_nums_type=0.

    Traps: rows that nobody sent are unwritten on an NPU, and 0 here. The third and the last three results
    are only for npu_moe_distribute_combine_v2, and do not hold what an NPU's do.
    tp_world_size must be 0 or 1, and group_tp and tp_rank_id then change nothing. Nor does comm_alg.
    An NPU adds waiting times to performance_info; the portable kernel leaves it alone.

    The portable kernel does not implement: elastic_info, expert_shard_type, shared_expert_rank_num, zero_expert_num,
    copy_expert_num, const_expert_num, x_dtype, scales_dtype.
    """

def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Tensor:
    """Sum each token's rows, weighted, with a bias for each expert and two residuals.

    T tokens of width H each pick K of E experts. A route is one pick; by token it is number t * K + j, and by
    slot j * T + t. Rows are the routes sorted stably by expert, and place gives each route's row.

        out[t] = skip1[t] + skip2[t] + sum over j of scales[t, j] * (rows[place(t, j)] + bias[ids[t, j]])

    expanded_permuted_rows: [R, H], or [E, C, H] when drop_pad_mode is 1 or 3.
    expanded_src_to_dst_row: place, by slot when drop_pad_mode is 0 or 1, and by token when it is 2 or 3.
    export_for_source_row: the ids [T, K], used only with bias. k is K, used only without scales.

    Traps: a route whose place is -1 or past the rows adds nothing, not even its bias.
    """

def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pick each token's k experts from its best groups. Returns (weights, ids, norm).

    x: floats [T, E]. norm is its float32 softmax (norm_type 0) or sigmoid (1).
    bias: [E], added to norm for the choice alone.
    group_count, k_group: only the k_group best groups of consecutive experts compete. A group scores its
        maximum, or with group_select_mode=1 the sum of its two largest.
    input_ids, tid2eid: [T] and [vocabulary, k]. They replace the choice: ids = tid2eid[input_ids].

    weights = norm[ids] * routed_scaling_factor. For the sigmoid, or with renorm=1, norm[ids] is first divided by
    its sum plus eps.

    Traps: an NPU fills norm only with out_flag; the portable kernel always does. Only x has a gradient.
    """

def npu_moe_gating_top_k_backward(
    x_norm: Tensor,
    grad_y: Tensor,
    expertIdx: Tensor,
    *,
    renorm: int = 0,
    norm_type: int = 0,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> Tensor:
    """The gradient [T, E] of npu_moe_gating_top_k, from its results norm and ids, in the dtype of grad_y."""

def npu_moe_gating_top_k_softmax(
    x: Tensor,
    finished: Tensor | None = None,
    k: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pick each token's k likeliest experts under a softmax. Returns (weights, ids, row_idx).

    x: floats [T, E] or [B, S, E]. The lower id wins a tie.
    finished: bools, one for each token. Such a token's ids are all E, and its weights stay.

    Traps: the weights are not renormalised. row_idx[t, j] is j * T + t. There is no gradient.
    """

def npu_moe_gating_top_k_softmax_v2(
    x: Tensor,
    *,
    k: int = 1,
    finished: Tensor | None = None,
    renorm: int | None = 0,
    output_softmax: bool | None = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """npu_moe_gating_top_k_softmax with a choice of order. Returns (weights, ids, softmax).

    renorm: 1 takes the k largest of x first, and then the softmax of those alone.

    Traps: the third result is the float32 softmax only with output_softmax and without renorm; else it is empty.
    """

def npu_moe_init_routing(
    x: Tensor,
    row_idx: Tensor,
    expert_idx: Tensor,
    active_num: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Copy each token to its experts' rows. Returns (rows, place by slot, the sorted ids).

    T tokens of width H each pick K of E experts. A route is one pick; by token it is number t * K + j, and by
    slot j * T + t. Rows are the routes sorted stably by expert, and place gives each route's row.

    x: floats [T, H]. row_idx, expert_idx: [T, K], as npu_moe_gating_top_k_softmax returns them.

    Traps: active_num counts tokens. Only the first active_num * K rows are returned, so 0 gives none.
    """

def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] | int = (),
    row_idx_type: int = 0,
    x_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Copy each token to its experts' rows, quantised if asked. Returns (rows, indices, counts, row scales).

    T tokens of width H each pick K of E experts. A route is one pick; by token it is number t * K + j, and by
    slot j * T + t. Rows are the routes sorted stably by expert, and place gives each route's row.

    x: [T, H]. expert_idx: [T, K]. x_dtype only labels the bytes of x.
    active_expert_range: [start, end], by default all expert_num. Other routes are dropped, and zero rows follow
        the kept ones.
    active_num: if positive, the most rows to return.
    row_idx_type: 0 makes indices the place by token, with -1 for a dropped route; 1 gives each row's route.
    expert_tokens_num_type: counts is a running total (0), a count for each expert (1), or pairs of id and count
        for the experts that have rows (2).
    drop_pad_mode: 1 gives each expert exactly expert_capacity rows, [E, C, H]; active_num then has no effect.
        The counts are those before dropping.
    quant_mode: -1 moves rows, and scale with them. 0 is int8 by one scale and offset. 1 and 13 are int8 and
        packed int4 by each row's peak, after smoothing by scale [1, H] or [experts, H]. 2, 3, 16 and 17 are
        MXFP8, and 9 is MXFP4; these do not use scale.

    Traps: an NPU fills counts only with expert_tokens_num_flag; the portable kernel always does. A 310P always
    gives an int32 running total, which the portable kernel does not imitate.
    """

def npu_moe_re_routing(
    tokens: Tensor,
    expert_token_num_per_rank: Tensor,
    *,
    per_token_scales: Tensor | None = None,
    expert_token_num_type: int = 1,
    idx_type: int = 0,
    tokens_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Regroup rows from rank-then-expert to expert-then-rank. Returns (rows, scales, old positions, counts).

    tokens: [A, H]. tokens_dtype only labels their bytes.
    expert_token_num_per_rank: the size of each group, [ranks, local experts].

    The portable kernel does not implement: expert_token_num_type, idx_type.
    """

def npu_moe_token_permute(
    tokens: Tensor,
    indices: Tensor,
    num_out_tokens: int | None = None,
    padded_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """Copy each token to its experts' rows, differentiably. Returns (rows, place by token).

    T tokens of width H each pick K of E experts. A route is one pick; by token it is number t * K + j, and by
    slot j * T + t. Rows are the routes sorted stably by expert, and place gives each route's row.

    tokens: [T, H]. indices: the experts' ids, [T, K] or [T].
    num_out_tokens: keeps that many rows, or if negative drops that many. 0 keeps all.

    Traps: the second result is the inverse of what Megatron's permute returns as sorted_indices.

    The portable kernel does not implement: padded_mode.
    """

def npu_moe_token_permute_grad(
    tokens: Tensor,
    grad_permuted_tokens: Tensor,
    indices: Tensor,
    sorted_indices: Tensor,
    padded_mode: bool = False,
) -> Tensor:
    """The gradient of npu_moe_token_permute. Of tokens and indices it uses only the sizes and dtype.

    The portable kernel does not implement: padded_mode.
    """

def npu_moe_token_permute_grad_v2(
    grad_permuted_tokens: Tensor,
    sorted_indices: Tensor,
    tokens_size_0: int,
    tokens_dtype: torch.dtype,
    num_topK: int,
    padded_mode: bool = False,
) -> Tensor:
    """The gradient of npu_moe_token_permute: for each token, the sum of its rows' gradients.

    The portable kernel does not implement: padded_mode.
    """

def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Undo npu_moe_token_permute, and sum each token's rows weighted by probs [T, K].

    Traps: without probs nothing is summed. A route is skipped, not multiplied, if its prob is 0 or its index is
    outside the rows. As with the vendor, restore_shape has no effect.

    The portable kernel does not implement: padded_mode.
    """

def npu_moe_token_unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradients of npu_moe_token_unpermute, for the rows and for probs. Without probs the second is a 0.

    The portable kernel does not implement: padded_mode.
    """

def npu_moe_token_unpermute_grad_v2(
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    permuted_tokens_size_0: int,
    permuted_tokens_dtype: torch.dtype,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
    permuted_tokens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """npu_moe_token_unpermute_grad, which needs permuted_tokens only with probs.

    The portable kernel does not implement: padded_mode.
    """

def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Tensor, Tensor]:
    """Rotary embedding by position, plain or multimodal. Returns a new (query, key).

    query, key: [T, heads * head_size]. The first R channels of each head are rotated.
    cos_sin_cache: [P, R], with R/2 cosines and then R/2 sines in each row.
    positions: [T] without sections (or with all of them 0), else [m, T] for m sections that sum to R/2.
    rotary_mode: "half" or "interleave", as in npu_rotary_mul.
    cache_mode: which row of positions pair i follows. "default": that of the section which holds i.
        "interleave" (three sections): row i % 3 while i < 3 * mrope_section[1], then row 0.

    Traps: the spelling "interleaved" is refused.
    """

def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    deq_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    deq_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> Tensor:
    """Prefill attention: npu_fused_infer_attention_score without caches or lse.

    input_layout: BSH, BSND, BNSD, BNSD_BSND or TND. Only in TND may values differ from keys in size.
    sparse_mode: 0 to 4; 10 to 14 mean the same.

    Traps: next_tokens defaults to 0, so a mask in mode 0 is causal as well; without a mask nothing is causal.
    padding_mask is unused, as on the device.
    """

def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: int | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    scale_dtype: int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """Multiply quantised x1 [..., M, K] by quantised x2 [..., K, N], and scale the product.

    scale belongs to x2, and pertoken_scale (p) to x1. bias is [N] or [..., 1, N]. The first mode that fits:

    MX: e8m0 scale [..., K/64, N, 2] and p [..., M, K/64, 2], or unpaired [K/32, N] and [M, K/32].
        (x1 * p) @ (x2 * scale) + bias
    W4A8: int8 x1 and int4 x2; scale [K/256, N], offset [N], p [M, 1].
        ((x1 - 8) @ (x2 * scale) + offset) * p
    W4A4 groups: both int4; scale and offset [K/256, N], p [M, 1].
        (x1 @ ((x2 - offset) * scale)) * p
    Blocks: scale [..., K/gk, N/gn] and p [..., M/gm, K/gk], with group_sizes = [gm, gn, gk].
        (x1 * p) @ (x2 * scale) + bias
    Channels: scale [1] or [N], p [1] or [M].
        (x1 @ x2 + int32 bias) * scale * p + float bias

    An int32 operand holds 8 int4, the first in the lowest nibble, and a float32 weight beside another x
    holds 8 e2m1. A *_dtype argument says how to read a tensor's bytes, as hifloat8 and FP4 (2 to a byte) need.
    A weight is packed along N if it has K rows, else along K. A one-byte scale is e8m0, and an int64 one is
    packed as by npu_trans_quant_param.

    Traps: the result is int8 by default, and only then does a channel's offset count. An int32 result ignores
    scale. A float32 scale without p is packed first and loses 13 bits, unless integers give bfloat16. With a
    packed scale only the offset inside it counts, and a float bias is added before scaling.

    The portable kernel does not implement: y_scale.
    """

def npu_quant_max(
    x: Tensor,
    scale: Tensor,
    *,
    round_mode: str = "rint",
    dst_dtype: int = 291,
    group_list: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Scale x and cast it to 8-bit floats, and find its largest magnitude. Returns (y, amax).

    y = Q(x * scale[g]), amax[g] = max|x| in the dtype of x, for each group g

    group_list: the cumulative ends of the groups along axis 0. Rows after them give 0. With fewer than two
        entries all of x is one group.
    scale: float32, for each group or for all.
    dst_dtype: FP8 with round_mode "rint", or hifloat8 (in uint8) with "round".

    The portable kernel does not implement round_mode "hybrid".
    """

def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: int,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    """Quantise input with given scales and zero points.

    Q(input / scales + zero_points), or Q(input * scales + zero_points) if div_mode is False

    scales, zero_points: one element, a vector along axis, or a shape that broadcasts.
    dtype: int8, FP8 or hifloat8; with div_mode also uint8 and int32, and without it int4.

    Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble.

    Traps: without div_mode, every axis but -2 means the last, and torch.int32 means int4.
    """

def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor | None = None,
    scale: float | None = None,
    actual_seq_lengths: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """The gated delta rule for decoding. It returns out, and writes state [slots, Nv, Dv, Dk].

    After each token t, S goes to slot ssm_state_indices[t], unless that is negative. A sequence starts from the
    slot of its token number num_accepted_tokens[b] - 1, by default its first; from zeros if that is negative.
    gk [T, Nv, Dk] adds to g for each column of S.

    query, key: [T, Nk, Dk]. value: [T, Nv, Dv]. beta, g: [T, Nv]. actual_seq_lengths [B] holds lengths.
    Value head h uses key head h // (Nv / Nk), and has a state S [Dv, Dk]. For each token in turn:

        S = S * exp(g)        S = S + beta * outer(v - S @ k, k)        out = S @ (scale * q)

    Traps: g is a logarithm, and is not accumulated. The state has the value dimension first. Nothing is
    normalised. scale must be given. out [T, Nv, Dv] is always bfloat16, and 0 past the last sequence.
    """

def npu_recurrent_gated_delta_rule_functional(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor | None = None,
    scale: float | None = None,
    actual_seq_lengths: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """npu_recurrent_gated_delta_rule without writes: its results, and then an updated clone of state."""

def npu_rms_norm(
    input: Tensor,
    gamma: Tensor,
    epsilon: float = 1e-06,
) -> tuple[Tensor, Tensor]:
    """Normalise by the root mean square. Returns (y, rstd).

    gamma has the trailing shape of input. rstd is float32, with a size of 1 in those dimensions.

        rstd = 1 / sqrt(mean(input ** 2) + epsilon)        y = input * rstd * gamma

    Traps: all the dimensions of gamma are normalised together. Only y carries a gradient.
    """

def npu_rms_norm_backward(
    dy: Tensor,
    input: Tensor,
    gamma: Tensor,
    rstd: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of npu_rms_norm, from its result rstd. Returns (dx, dgamma).

    Traps: dgamma is float32, whatever gamma is.
    """

def npu_rotary_mul(
    input: Tensor,
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str = "half",
    rotate: Tensor | None = None,
) -> Tensor:
    """Rotary embedding over the last dimension, of width D.

    r1 (cosines) and r2 (sines) broadcast to input. turn maps each pair (u, v) to (-v, u). The pairs are
    (i, i + D/2) in rotary_mode "half", and (2i, 2i + 1) in "interleave". rotate [D, D] replaces turn(input) by
    input @ rotate.

        y = input * r1 + turn(input) * r2

    Traps: r1 and r2 are first rounded to the dtype of input. An NPU's backward ignores rotate and is then wrong;
    the portable one is right. The portable kernel refuses the 950's modes "quarter" and "interleave-half".
    """

def npu_rotary_mul_backward(
    grad: Tensor,
    input: Tensor,
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str = "half",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of npu_rotary_mul. Returns (dx, dr1, dr2), all in the dtype of input.

    Traps: an NPU fills dr1 and dr2 only if r1 or r2 requires grad; the portable kernel always does.
    """

def npu_scatter_nd_update(
    input: Tensor,
    indices: Tensor,
    updates: Tensor,
) -> Tensor:
    """Write updates at indices [..., a], which address the first a dimensions of input.

    updates has the shape indices.shape[:-1] + input.shape[a:]. It writes a clone.

    Traps: a row of indices with a coordinate out of range, such as -1, is skipped. It never wraps.
    """

def npu_scatter_nd_update_(
    input: Tensor,
    indices: Tensor,
    updates: Tensor,
) -> Tensor:
    """Write updates at indices [..., a], which address the first a dimensions of input.

    updates has the shape indices.shape[:-1] + input.shape[a:]. It returns input.

    Traps: a row of indices with a coordinate out of range, such as -1, is skipped. It never wraps.
    """

def npu_scatter_pa_cache(
    key: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    key_cache: Tensor,
) -> Tensor:
    """Copy key [T, H, D] to the slots slot_mapping [T] of key_cache [blocks, block_size, H, D], and return that.

    A negative slot is padding.

    The portable kernel does not implement: compress_lens, compress_seq_offsets, seq_lens.
    """

def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> None:
    """Copy key [T, H, Dk] and value [T, H, Dv] to the slots slot_mapping [T] of paged caches.

    cache_mode "Norm" or None: the caches are [blocks, block_size, H, D].
    "PA_NZ": they are [blocks, H * D / C0, block_size, C0] or [blocks, H, D / C0, block_size, C0].

    Traps: the default is "PA_NZ". A negative slot is padding.

    The portable kernel does not implement: compress_lens, compress_seq_offsets, seq_lens.
    """

def npu_scatter_pa_kv_cache_functional(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> tuple[Tensor, Tensor]:
    """npu_scatter_pa_kv_cache without writes: its results, and then an updated clone of key_cache and of value_cache.

    The portable kernel does not implement: compress_lens, compress_seq_offsets, seq_lens.
    """

def npu_silu(
    input: Tensor,
) -> Tensor:
    """input * sigmoid(input)."""

def npu_silu_(
    input: Tensor,
) -> Tensor:
    """npu_silu in place. It has no gradient."""

def npu_silu_backward(
    grad_output: Tensor,
    x0: Tensor,
    x1: Tensor,
) -> Tensor:
    """The gradient of npu_silu, from its input x0 and its result x1."""

def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Latent attention in which each query sees only its listed keys: (output, softmax_max, softmax_sum).

    query, key, the lengths and sparse_mode: as for npu_lightning_indexer.
    value: the same as key, or None.
    query_rope, key_rope: further channels of query and key; required.
    sparse_indices: [B, S, 1, K] or [T, 1, K]. An entry lists a run of sparse_block_size keys.
    sinks: float32 [N], an unscaled score that joins each softmax and has no value.

        output = softmax(scale_value * (q @ k.T + q_rope @ k_rope.T)) @ v

    Traps: attention_mode must be 2, which is not its default. The first -1 ends a list, and a key listed twice
    counts twice. The statistics are [B, 1, S, N] or [1, T, N] with return_softmax_lse, and otherwise [0].
    A backward needs return_softmax_lse and no cache, and sinks have no gradient.

    The portable kernel does not implement: pre_tokens, next_tokens.
    """

def npu_sparse_flash_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    sparse_indices: Tensor,
    d_out: Tensor,
    out: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    scale_value: float,
    sparse_block_size: int,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
    attention_mode: int | None = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of npu_sparse_flash_attention: (d_query, d_key, d_value, d_query_rope, d_key_rope).

    out, softmax_max, softmax_sum: the forward's results, which are not recomputed.
    layout: BSND or TND, for query and key alike.
    attention_mode: 0 or 2, with the same result. The rope parts are required.

    Traps: the wheel does not document this op, so the portable kernel is the forward's exact derivative.
    Without value, its gradient is added to d_key and d_value has shape [0].

    The portable kernel does not implement: pre_tokens, next_tokens.
    """

def npu_swiglu(
    input: Tensor,
    dim: int = -1,
) -> Tensor:
    """silu(a) * b, where a and b are the first and the second half of input along dim."""

def npu_swiglu_backward(
    grad_output: Tensor,
    input: Tensor,
    dim: int = -1,
) -> Tensor:
    """The gradient of npu_swiglu, shaped like input."""

def npu_top_k_top_p(
    logits: Tensor,
    p: Tensor | None = None,
    k: Tensor | None = None,
) -> Tensor:
    """Set the logits [B, V] that top-k and then top-p sampling drop to -inf, in a new tensor.

    k [B]: drops what is below the k-th largest logit, so ties stay. k <= 0 or k >= V drops nothing.
    p [B]: drops the least likely of the rest while their probabilities sum to at most 1 - p, and never the
        likeliest. Of equal logits, the one with the lower index goes first.

    Traps: p comes before k. One of them must be given.
    """

def npu_trans_quant_param(
    scale: Tensor,
    offset: Tensor | None = None,
    round_mode: int | None = 0,
) -> Tensor:
    """Pack a float32 scale and offset into the int64 scale that the quantised matmuls take.

    Bits 13 to 31 are the scale's, bits 37 to 45 the offset, rounded and clamped to -256..255. Bit 46 is set.

    round_mode: 0 cuts the scale's last 13 bits, and 1 rounds them off.
    """

def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Tensor:
    """Multiply [B, M, K] by [B, K, N], and return the product as [M, B, N].

    perm_x1: [0, 1, 2], or [1, 0, 2] for an input [M, B, K].
    perm_x2: [0, 1, 2], or [0, 2, 1] for a weight [B, N, K].
    perm_y: [1, 0, 2].
    scale: packed int64 [B * N]. It makes the result int8 [M, 1, B * N].
    batch_split_factor: f above 1 makes the result [f, M, B * N / f].

    Traps: batch_split_factor splits B, not N. bias must be None.
    """

def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: int | None = None,
) -> Tensor:
    """Multiply float x [..., M, K] by a quantised weight [..., K, N].

    x @ ((weight + antiquant_offset) * antiquant_scale) + bias

    weight: int8, int4, FP8, hifloat8 or FP4. It is rounded to the dtype of x once it is scaled.
    antiquant_scale, antiquant_offset: one element, N, or [K / antiquant_group_size, N]; e8m0 [K/32, N] for FP4.
    quant_scale, quant_offset: one element or N. They make the result int8.

    An int32 operand holds 8 int4, the first in the lowest nibble, and a float32 weight beside another x
    holds 8 e2m1. A *_dtype argument says how to read a tensor's bytes, as hifloat8 and FP4 (2 to a byte) need.
    A weight is packed along N if it has K rows, else along K. A one-byte scale is e8m0, and an int64 one is
    packed as by npu_trans_quant_param.

    Traps: antiquant_offset is added. Beside a packed quant_scale only the offset inside it counts.
    inner_precise is a tuning hint without effect.
    """

def scatter_update(
    input: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
) -> Tensor:
    """Copy each updates[i] into a batch of input, at consecutive positions of axis from a start.

    indices [U] holds the start for batch i, and indices [U, 2] holds (batch, start). updates has the shape
    of input, except in dimension 0 and in axis. It writes a clone.

    Traps: this is not torch's scatter. An NPU does not check the range of indices; the portable kernel does.
    """

def scatter_update_(
    input: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
) -> Tensor:
    """Copy each updates[i] into a batch of input, at consecutive positions of axis from a start.

    indices [U] holds the start for batch i, and indices [U, 2] holds (batch, start). updates has the shape
    of input, except in dimension 0 and in axis. It returns input.

    Traps: this is not torch's scatter. An NPU does not check the range of indices; the portable kernel does.
    """
