# Generated from the ops' declarations: do not edit.
from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_catlass import ops as ops
from opreg_catlass.jit import clear_jit_cache as clear_jit_cache
from opreg_catlass.jit import enable_mssanitizer as enable_mssanitizer
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode as EvgPostprocessMode
from opreg_catlass.vendor import get_npu_arch as get_npu_arch

__version__: str
__catlass_version__: str | None
__catlass_tag__: str | None
__catlass_commit__: str | None

def a2_fp8_e4m3_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two float8_e4m3fn matrices, (M, K) and (K, N), which may come as int8 or uint8 views.

    As on Ascend, transA and transB only say where the sizes are: the bytes are reshaped, not transposed. The format
    flags are ignored, and the two NaN codes mean 480 and -480.
    """

def ascend950_a8w4_grouped_mx_matmul(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
) -> Tensor:
    """Multiply groups of MX FP8 rows by an MX FP4 weight each, giving float32 (M, N).

    mat1 is float8_e4m3fn (M, K). groupList holds the sizes of its G consecutive groups of rows; later rows are
    zero. The float8_e8m0fnu scales are (M, K2, 2) and (G, N, K2, 2) with K2 = ceil(K / 64); G may be left out
    if it is 1. mat2 is int8, and holds two FP4 codes a byte in the order (G, ceil(K / 32), Np, 32), where Np is
    N rounded up to 16.
    """

def ascend950_a8w4_mx_matmul(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
) -> Tensor:
    """Multiply MX FP8 activations by MX FP4 weights, giving float32 (M, N).

    mat1 is float8_e4m3fn (M, K), with K even. mat2 is int8, read flat as (N, K / 2): two FP4 codes a byte, the
    earlier in the low nibble. The float8_e8m0fnu scales, one per 32 elements along K, are (M, K2, 2) and
    (N, K2, 2) with K2 = ceil(K / 64). N is taken from mx_scale_b, which must be 3-D.
    """

def ascend950_basic_conv2d_tla(
    fmap: Tensor,
    filter: Tensor,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
) -> Tensor:
    """Cross-correlate images whose channels are in blocks of 16.

    fmap is (N, C1, H, W, 16) and filter is (C1, Kh, Kw, Cout, 16), both float16, bfloat16 or float32.
    Channel c is lane c % 16 of block c // 16, and unused lanes must hold zeros. stride and dilation are
    [height, width], but padding is [left, right, top, bottom]. The result is 1-D, in the order
    (N, ceil(Cout / 16), Ho, Wo, 16).
    """

def ascend950_basic_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_basic_matmul_gemv(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: tuned for M = 1).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_batched_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two batches of matrices.

    mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype; the flags act on the last two dimensions, and a
    matrix is a batch of one. The result is (L, M, N), but (M, N) if L is 1.
    """

def ascend950_dual_level_quant_mx_batch_matmul(
    mat1: Tensor,
    mat2: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Quantise two batches of matrices to FP4 under two levels of scales, and multiply them.

    mat1 is (B, M, K) and mat2 is (B, N, K), both float16 or both bfloat16, with K even. Each block of 512 along
    K is divided by a float32 scale, its peak over 6, and then quantised to MX FP4 in blocks of 32.
    The results are the bfloat16 product (B, M, N), then for mat1 and for mat2 the float32 scales
    (B, rows, ceil(K / 512)) and the float8_e8m0fnu ones (B, rows, 2 ceil(K / 64)). As in the vendor's kernel the
    float32 scales are never multiplied back, so the product does not approximate mat1 @ mat2.mT.
    """

def ascend950_flash_attention_chunk_prefill(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    block_size: int = 128,
    num_blocks: int = 2048,
    cache_layout: str = "nd",
    sparse_mode: int = 1,
) -> Tensor:
    """Attend causally from a chunk of each sequence to its paged keys and values.

    query is (T, H, D). Heads come before slots: key is (P, Hkv, block_size, D) and value (P, Hkv, block_size, Dv).
    With any cache_layout but "nd" their memory is in the NZ layout. actual_seq_lengths holds running totals
    after a leading 0, and actual_seq_lengths_kv each sequence's length. num_heads and num_key_value_heads must
    be given, as H and Hkv. Query i sees the keys j <= i + Lk - Lq, whatever sparse_mode says.
    The result has shape (T, H, D) even if Dv < D: the (T, H, Dv) values then fill its first elements, and the
    rest are zero. Only Ascend reads num_blocks, which must be P, and atten_mask, which must be int8
    (2048, 2048) with ones above the diagonal.
    """

def ascend950_flash_attention_infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Attend to paged keys and values, under any mask.

    query is (T, H, D), and so is the result; key and value are pages, (P, S, Hkv, D).
    Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
    Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
    as H and Hkv. Rows without keys, or after the last sequence, are zero.
    With sparse_mode=1 atten_mask is (T, max Lk), and a 1 hides that key from that query row;
    nothing is implied to be causal. With sparse_mode=0 it is ignored. The mask is cast to uint8, so an additive one
    does not work.
    """

def ascend950_fp4_mx_matmul_aswt(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    transA: bool = False,
    transB: bool = True,
) -> Tensor:
    """Multiply two MX FP4 matrices, giving float32 (M, N).

    mat1 is (M, K), or (K, M) with transA; mat2 is (N, K), or (K, N) with transB=False.
    A float4_e2m1fn_x2 operand has its logical shape: its packed rows (the earlier element in the low
    nibble, each row on a new byte) lie back to back at the start, and the other bytes are ignored.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    """

def ascend950_fp8_mx_batch_matmul(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    transA: bool = False,
    transB: bool = True,
) -> Tensor:
    """Multiply two batches of MX FP8 matrices, giving bfloat16 (B, M, N).

    mat1 is (B, M, K) and mat2 is (B, N, K), both float8_e4m3fn; the flags must keep their defaults.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2). B goes in
    front.
    """

def ascend950_fp8_mx_flash_attention_infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    q_scale: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
    p_scale: Tensor | None = None,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Attend to paged MX FP8 keys and values, under any mask.

    query is (T, H, D), and so is the result; key and value are pages, (P, S, Hkv, D).
    All three are float8_e4m3fn and the result is float16. S and D are multiples of 64. The e8m0 scales are read
    flat: q_scale as (T, H, D/32), k_scale as (P, S, Hkv, D/32), and v_scale, whose blocks run along tokens,
    as (P, S/64, Hkv, D, 2). The probabilities, times p_scale (one float32, by default 1), are rounded to FP8
    within a running softmax over tiles of 128 keys.
    Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
    Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
    as H and Hkv. Rows without keys, or after the last sequence, are zero.
    With sparse_mode=1 atten_mask is (T, max Lk), and a 1 hides that key from that query row;
    nothing is implied to be causal. With sparse_mode=0 it is ignored.
    """

def ascend950_fp8_mx_grouped_matmul_finalize_routing(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    group_list: Tensor,
    logit: Tensor,
    row_index: Tensor,
    bias: Tensor,
    shared_input: Tensor,
    batch: int,
    data_parallel_size: int = 1,
    shared_input_weight: float = 0.0,
    shared_input_offset: int = 0,
    group_list_type: int = 0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    """Multiply groups of MX FP8 rows by their experts, and sum the weighted rows per token.

    The rows of mat1 (M, K) form G consecutive groups, and group g is multiplied by weight g. The scales of
    the weights have G in front. mat2 is (G, K, N), or (G, N, K) with trans_b. The int64 group_list holds running
    totals if group_list_type is 0, and otherwise sizes.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    The result is float32 (batch, N). Row p of group g adds logit[p] * (product[p] + bias[g]) to row row_index[p].
    The rows from shared_input_offset on also get shared_input_weight * shared_input. logit is float32 and
    row_index int64, both (M,). bias (G, N) and shared_input (batch // data_parallel_size, N) are bfloat16;
    pass an empty tensor to omit either.
    """

def ascend950_fp8_mx_grouped_matmul_finalize_routing_no_deter(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    group_list: Tensor,
    logit: Tensor,
    row_index: Tensor,
    bias: Tensor,
    shared_input: Tensor,
    batch: int,
    data_parallel_size: int = 1,
    shared_input_weight: float = 0.0,
    shared_input_offset: int = 0,
    group_list_type: int = 0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    """Multiply groups of MX FP8 rows by their experts, and sum the weighted rows per token (on Ascend: in any order).

    The rows of mat1 (M, K) form G consecutive groups, and group g is multiplied by weight g. The scales of
    the weights have G in front. mat2 is (G, K, N), or (G, N, K) with trans_b. The int64 group_list holds running
    totals if group_list_type is 0, and otherwise sizes.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    The result is float32 (batch, N). Row p of group g adds logit[p] * (product[p] + bias[g]) to row row_index[p].
    The rows from shared_input_offset on also get shared_input_weight * shared_input. logit is float32 and
    row_index int64, both (M,). bias (G, N) and shared_input (batch // data_parallel_size, N) are bfloat16;
    pass an empty tensor to omit either.
    """

def ascend950_fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    group_list: Tensor,
    transB: bool = True,
) -> list[Tensor]:
    """Multiply groups of MX FP8 rows by a weight each, apply SwiGLU, and quantise to MX FP8 again.

    The rows of mat1 (M, K) form G consecutive groups, and group g is multiplied by weight g. The scales of
    the weights have G in front. mat2 is (G, N, K), or (G, K, N) with transB=False; N is a multiple of 128 and G at
    most 1024. The int64 group_list holds the groups' sizes.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    Of the product C, silu(C[:, :N/2]) * C[:, N/2:] is rounded to bfloat16 and quantised in blocks of 32 columns.
    The result is a list: the elements, (M, N/2) in the dtype of mat1, and their scales, (M, N/64).
    """

def ascend950_fp8_mx_matmul_aswt(
    mat1: Tensor,
    mat2: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    transA: bool = False,
    transB: bool = True,
) -> Tensor:
    """Multiply two MX FP8 matrices (e4m3 or e5m2), giving float32 (M, N).

    mat1 is (M, K), or (K, M) with transA; mat2 is (N, K), or (K, N) with transB=False.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    """

def ascend950_grouped_matmul_slice_m(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of rows by its own matrix.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros.
    """

def ascend950_grouped_matmul_slice_m_per_tensor_per_channel_dequant(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    perChannelScale: Tensor,
    scalePerTensor: float = 1.0,
    quantMode: int = 0,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of int8 rows by its own int8 matrix, and apply one shared scale.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros.
    quantMode 0 multiplies by scalePerTensor. quantMode 1 multiplies by perChannelScale, int64 (N,), whose low 32
    bits are a float32's.
    """

def ascend950_grouped_matmul_slice_m_per_token_dequant(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    scale: Tensor,
    perTokenScale: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of int8 rows by its own int8 matrix, and dequantise.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros. Each
    exact product is multiplied by scale, (G, N), and by perTokenScale, (M,).
    """

def ascend950_matmul_evg(
    mat1: Tensor,
    mat2: Tensor,
    *,
    mode: EvgPostprocessMode | str = EvgPostprocessMode.ADD,
    extra: Tensor | None = None,
    negative_slope: float = 0.1,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices, round the product C to outDType, and apply the epilogue that mode names.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. formatA and formatB say
    that an operand's memory is in the NZ layout. The result is (M, N) in outDType.
    mode is an EvgPostprocessMode or its value: "add" gives C + extra for an (M, N) extra; "add_ub" does too,
    but only in float32 and without flags; "bias" adds an (N,) extra to every row; "leaky_relu" (with
    negative_slope), "sigmoid", "silu" and "tanh" apply that function and ignore extra.
    """

def ascend950_matmul_fixpipe_opti(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: with a faster write-back).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_matmul_full_dequant(
    mat1: Tensor,
    mat2: Tensor,
    x1Scale: Tensor | None = None,
    x2Scale: Tensor | None = None,
    bias: Tensor | None = None,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
    x1QuantMode: str = "per_token",
    x2QuantMode: str = "per_channel",
) -> Tensor:
    """Multiply int8 matrices exactly, apply a float32 scale for each, and add a float32 bias (N,).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. formatA and formatB say
    that an operand's memory is in the NZ layout. The result is (M, N) in outDType.
    x1QuantMode is "per_token" (x1Scale is (M,)), "per_tensor" (one element) or "default" (no scale).
    x2QuantMode is "per_channel" (x2Scale is (N,)), "per_tensor" or "default". Any other string means "default".
    A scale must be given exactly when its mode uses one.
    """

def ascend950_matmul_full_loadA(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: keeping mat1's tile on the chip).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_multi_core_splitk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: splitting K over cores).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_mx_grouped_matmul_slice_m(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    mx_scale_a: Tensor,
    mx_scale_b: Tensor,
    transA: bool = False,
    transB: bool = False,
    enable_aswt: bool = False,
    enable_preload: bool = False,
) -> Tensor:
    """Multiply groups of MX rows by a weight each, giving float32 (M, N).

    The rows of mat1 (M, K) form G consecutive groups, and group g is multiplied by weight g. The scales of
    the weights have G in front. mat2 is (G, K, N), or (G, N, K) with transB. Both are FP8, or both FP4.
    groupList holds the groups' sizes, not running totals, and rows after the last group are zero. The last
    two flags change only the scheduling on Ascend.
    A float4_e2m1fn_x2 operand has its logical shape: its packed rows (the earlier element in the low
    nibble, each row on a new byte) lie back to back at the start, and the other bytes are ignored.
    Each float8_e8m0fnu scale covers 32 elements along K. With K2 = ceil(K / 64), the scales of an
    operand stored as (X, K) are read flat as (X, K2, 2), and those of one stored as (K, X) as (K2, X, 2).
    """

def ascend950_quant_matmul_per_group_per_block_tla(
    mat1: Tensor,
    mat2: Tensor,
    x1Scale: Tensor,
    x2Scale: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply int8 matrices that have a scale per 128 elements of a row and per 128 x 128 block.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. formatA and formatB say
    that an operand's memory is in the NZ layout. The result is (M, N) in outDType.
    Whatever the flags, the float32 scales are read flat as (M, ceil(K / 128)) and (ceil(K / 128), ceil(N / 128)).
    """

def ascend950_streamk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: with stream-K scheduling).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def ascend950_svd_quant_matmul(
    x: Tensor,
    svd1: Tensor,
    svd2: Tensor,
    w: Tensor,
    w_scale: Tensor,
    smooth_scale: Tensor,
    qmax: float = 8.0,
) -> Tensor:
    """SVDQuant: a low-rank product in float16, plus a product of MX FP4 activations and weights.

    With xs = x * smooth_scale the result is (xs @ svd1) @ svd2 + quantise(xs) @ W.T, float16 (M, N). x (M, K),
    svd1 (K, R), svd2 (R, N) and smooth_scale (K,) are float16, and K is even. w is int8, read flat as
    (N, K / 2) with two FP4 codes a byte, and w_scale is float8_e8m0fnu, read flat as (N, ceil(K / 64), 2).
    Each block of 32 of xs is scaled by the smallest power of two that brings its peak to at most qmax.
    """

def ascend950_tail_multi_core_splitk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: splitting K for the last tiles).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def basic_conv2d(
    fmap: Tensor,
    filter: Tensor,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
) -> Tensor:
    """Cross-correlate images whose channels are in blocks of 16.

    fmap is (N, C1, H, W, 16) and filter is (C1, Kh, Kw, Cout, 16), both float16 or float32.
    Channel c is lane c % 16 of block c // 16, and unused lanes must hold zeros. stride and dilation are
    [height, width], but padding is [left, right, top, bottom]. The result is 1-D, in the order
    (N, ceil(Cout / 16), Ho, Wo, 16).
    """

def basic_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def basic_matmul_preload_zN(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: preloading the next tile).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def basic_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: with TLA layouts).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def batched_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two batches of matrices.

    mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype; the flags act on the last two dimensions, and a
    matrix is a batch of one. The result is (L, M, N), but (M, N) if L is 1.
    """

def broadcast_matmul_perblock_quant(
    a: Tensor,
    b: Tensor,
) -> tuple[Tensor, Tensor]:
    """Multiply a batch of matrices by one matrix, and quantise each product to FP8 with one scale.

    a is (B, M, K) and b is (K, N). The product is rounded to bfloat16. The results are its elements,
    float8_e4m3fn (B, M, N), and the float32 scales (B,): each matrix's peak, at least 1e-12, over 448.
    """

def conv_bias(
    fmap: Tensor,
    weight: Tensor,
    bias: Tensor,
    fmap_related: Sequence[int],
    filter_related: Sequence[int],
    stride_list: Sequence[int],
    pad_list: Sequence[int],
    dilation_list: Sequence[int],
    out_numel: int,
) -> Tensor:
    """Cross-correlate volumes whose channels are in blocks of 16, and add a bias per channel.

    fmap is read flat as fmap_related = [N, Di, C1, Hi, Wi, 16]. With filter_related = [Kd, Kh, Kw, Cout] and
    Co1 = ceil(Cout / 16), weight is read flat as (Kd, C1, Kh, Kw, 16 Co1, 16), and bias is (Cout,). The other
    lists are [depth, height, width], and each pad applies to both sides. The result is 1-D, in the order
    (N, Do, Co1, Ho, Wo, 16); ops.conv_bias.conv_output_numel gives its size, out_numel.
    """

def flash_attention_infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Attend to paged keys and values, causally or not.

    query is (T, H, D), and so is the result; key and value are pages, (P, S, Hkv, D).
    Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
    Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
    as H and Hkv. Rows without keys, or after the last sequence, are zero.
    With sparse_mode=1 query i sees the keys j <= i + Lk - Lq. Only Ascend reads atten_mask, which must then be
    (1024, 1024) in the query's dtype, with ones above the diagonal.
    """

def flash_attention_infer_tla(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    atten_mask: Tensor,
    block_table: Tensor,
    input_layout: str = "TND",
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Attend to paged keys and values, causally or not (on Ascend: with TLA layouts).

    query is (T, H, D), and so is the result; key and value are pages, (P, S, Hkv, D).
    Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
    Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
    as H and Hkv. Rows without keys, or after the last sequence, are zero.
    With sparse_mode=1 query i sees the keys j <= i + Lk - Lq. Only Ascend reads atten_mask, which must then be
    (1024, 1024) in the query's dtype, with ones above the diagonal.
    """

def gemm(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float32,
    alpha: float = 1.0,
    beta: float = 0.0,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Compute alpha * (mat1 @ mat2).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. There is no addend, so beta is
    ignored.
    """

def gemv_aic(
    matA: Tensor,
    vecX: Tensor,
    outDType: torch.dtype | str = torch.float32,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Tensor:
    """Compute alpha * (matA @ vecX) (on Ascend: on the cube cores).

    matA is (M, K), vecX is (K,) and the result is (M,). There is no addend, so beta is ignored.
    """

def gemv_aiv(
    matA: Tensor,
    vecX: Tensor,
    outDType: torch.dtype | str = torch.float32,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Tensor:
    """Compute alpha * (matA @ vecX) (on Ascend: on the vector cores).

    matA is (M, K), vecX is (K,) and the result is (M,). There is no addend, so beta is ignored.
    """

def group_gemm(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    outDType: torch.dtype | str = torch.float16,
    alpha: float = 1.0,
    beta: float = 0.0,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply pairs of matrices that differ in K, and scale by alpha + beta.

    mat1 is (K, M) with transA, the usual mode, or else (M, K). mat2 is always (K, N). groupList holds the G groups'
    running totals without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (G, M, N); an empty group gives
    zeros. Without transA, and likewise with transB, that operand's memory holds the groups as separate (M, Kg) or
    (N, Kg) matrices, one after another.
    """

def grouped_matmul(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply pairs of matrices that differ in K.

    mat1 is (K, M) with transA, the usual mode, or else (M, K). mat2 is always (K, N). groupList holds the G groups'
    running totals without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (G, M, N); an empty group gives
    zeros. Without transA, and likewise with transB, that operand's memory holds the groups as separate (M, Kg) or
    (N, Kg) matrices, one after another.
    """

def grouped_matmul_slice_k(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two matrices over each slice of K separately.

    mat1 is (K, M) with transA, the usual mode, or else (M, K). mat2 is always (K, N). groupList holds the G groups'
    running totals without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (G, M, N); an empty group gives
    zeros.
    """

def grouped_matmul_slice_k_per_token_dequant(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    scale: Tensor,
    perTokenScale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two int8 matrices over each slice of K separately, and dequantise.

    mat1 is (K, M) with transA, the usual mode, or else (M, K). mat2 is always (K, N). groupList holds the G groups'
    running totals without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (G, M, N); an empty group gives
    zeros. Each exact product is multiplied by scale, (G, N), and by perTokenScale, (G, M).
    """

def grouped_matmul_slice_m(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of rows by its own matrix.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros.
    """

def grouped_matmul_slice_m_gelu(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
) -> Tensor:
    """Multiply each group of rows by its own matrix and apply GELU in its tanh form.

    mat1 is (M, K) and mat2 is (G, K, N). groupList holds the G groups' running totals without a leading 0: sizes 2,
    0, 3 are [2, 2, 5]. The result is float16 (M, N); rows after the last group are zeros.
    """

def grouped_matmul_slice_m_per_token_dequant(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    scale: Tensor,
    perTokenScale: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of int8 rows by its own int8 matrix, and dequantise.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros. Each
    exact product is multiplied by scale, (G, N), and by perTokenScale, (M,).
    """

def grouped_matmul_slice_m_per_token_dequant_multistage(
    mat1: Tensor,
    mat2: Tensor,
    groupList: Tensor,
    scale: Tensor,
    perTokenScale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply each group of int8 rows by its own int8 matrix, and dequantise.

    mat1 is (M, K) and mat2 is (G, K, N), or (G, N, K) with transB. groupList holds the G groups' running totals
    without a leading 0: sizes 2, 0, 3 are [2, 2, 5]. The result is (M, N); rows after the last group are zeros. Each
    exact product is multiplied by scale, (G, N), and by perTokenScale, (M,).
    """

def matmul_add(
    mat1: Tensor,
    mat2: Tensor,
    x: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Add a product to x in place, and return x.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType. x has that shape and dtype.
    """

def matmul_bias(
    mat1: Tensor,
    mat2: Tensor,
    bias: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices and add bias, which is (N,), to every row.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def matmul_full_loadA(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: keeping mat1's tile on the chip).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def matmul_gelu(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices and apply GELU in its tanh form.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def matmul_relu(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices and apply ReLU.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def matmul_silu(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices and apply SiLU.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def matrix_inverse(
    A: Tensor,
) -> Tensor:
    """Invert a square float32 matrix, by LU with partial pivoting. A singular one raises."""

def mla(
    query_nope: Tensor,
    query_rope: Tensor,
    key_cache: Tensor,
    key_rope_cache: Tensor,
    actual_seq_lengths: Tensor,
    actual_seq_lengths_kv: Tensor,
    block_table: Tensor,
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Multi-head latent attention over a paged cache, whose keys are its values too.

    The queries are (T, H, D) and (T, H, R), and the caches (P, S, Hkv, D) and (P, S, Hkv, R). A score is the
    sum of both parts' products over sqrt(D + R). The result is (T, H, D).
    Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
    Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
    as H and Hkv. Rows without keys, or after the last sequence, are zero.
    As in the vendor's kernel, nothing is ever masked, even with sparse_mode=1.
    """

def optimized_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: padding and preloading as needed).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def optimized_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: padding and preloading, with TLA layouts).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def padding_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: padding the operands first).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def padding_splitk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: padded, split K).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def planar_complex_matmul(
    a_real: Tensor,
    a_imag: Tensor,
    b_real: Tensor,
    b_imag: Tensor,
) -> tuple[Tensor, Tensor]:
    """Multiply two complex matrices that are given as float16 planes, (M, K) and (K, N).

    Returns the real and the imaginary plane, float32 (M, N). The raw op takes B's planes as (N, K).
    """

def quant_matmul(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    perTokenScale: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two int8 matrices and dequantise.

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. The exact product is multiplied by
    scale (N floats) and by perTokenScale (M floats), and rounded to outDType.
    """

def quant_matmul_full_loadA_tla(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    per_token_scale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = True,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two int8 matrices and dequantise (on Ascend: keeping mat1's tile on the chip).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. The exact product is multiplied by
    scale (N floats) and by per_token_scale (M floats), and rounded to outDType.
    """

def quant_multi_core_splitk_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    per_token_scale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = True,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two int8 matrices and dequantise (on Ascend: splitting K over cores).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. The exact product is multiplied by
    scale (N floats) and by per_token_scale (M floats), and rounded to outDType.
    """

def quant_optimized_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    per_token_scale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = True,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two int8 matrices and dequantise (on Ascend: padding and preloading).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. The exact product is multiplied by
    scale (N floats) and by per_token_scale (M floats), and rounded to outDType.
    """

def single_core_splitk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: splitting K within each core).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def small_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: one tile per core).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def sparse_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    idx: Tensor,
    outDType: torch.dtype | str = torch.int32,
    transA: bool = False,
    transB: bool = True,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply an int8 matrix exactly by one that keeps two of every four entries along K.

    mat1 is (M, K), with K a multiple of 8. mat2 has the shape (K / 2, N), but its memory is the kept values as (N, K
    / 2). idx is uint8, flat (ceil(K / 64), N rounded up to 16, 8), with two bits per kept value: the first of a pair
    stores its position among the four, the second its position minus 1.
    """

def splitk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    useNzA: bool = False,
    useNzB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: splitting K over cores).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def streamk_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply two matrices (on Ascend: with stream-K scheduling).

    mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of float16, bfloat16
    and float32. The last two flags say that an operand's memory is in the NZ layout. The result is (M, N),
    accumulated in float32 and rounded once to outDType.
    """

def strided_batched_matmul_tla(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
    batchTransA: bool = False,
    batchTransB: bool = False,
) -> Tensor:
    """Multiply two batches of matrices whose batch may be the second dimension.

    mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype. batchTransA and batchTransB put an operand's batch
    second; transA and transB swap its other two dimensions. The result is always (L, M, N).
    """

def symm(
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | str = torch.float32,
    side: int = 0,
    uplo: int = 0,
    alpha: float = 1.0,
) -> Tensor:
    """Compute mat1 @ mat2 in float32, where mat1 (side 0) or mat2 (side 1) is symmetric.

    Unlike in BLAS, that operand is given in full; uplo (0 lower, 1 upper) only guides Ascend's reads. alpha must be
    1.
    """

def trmm(
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | str = torch.float32,
    side: int = 0,
    uplo: int = 0,
    trans: int = 0,
    diag: int = 0,
    alpha: float = 1.0,
) -> Tensor:
    """Compute alpha * (mat1 @ mat2) in float32, where mat1 (side 0) or mat2 (side 1) is triangular.

    uplo (0 lower, 1 upper) describes that operand as stored, and trans=1 transposes it. Unlike in BLAS, its other
    triangle is not masked and must hold zeros. diag must be 0.
    """

def w4a4_matmul_per_token_per_channel_dequant(
    mat1: Tensor,
    mat2: Tensor,
    scale: Tensor,
    per_token_scale: Tensor,
    outDType: torch.dtype | str = torch.bfloat16,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """Multiply two int4 matrices and dequantise to bfloat16, whatever outDType says.

    mat1 is (M, K / 2). mat2 has the shape (K, N / 2), and its memory is the NZ layout of (K, N), or of (N, K) with
    transB. int4 values are two's complement, two to an int8, the earlier one in the low bits. scale is int64 (N,),
    whose low 32 bits are a float32's; per_token_scale is float32 (M,).
    """

def w4a8_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply int8 activations by int4 weights, and by the vendor's fixed factor of 1.5.

    mat1 is (M, K), or (K, M) with transA, and mat2 is (K, N / 2). int4 values are two's complement, two to an int8,
    the earlier one in the low bits.
    """

def w8a16_matmul(
    mat1: Tensor,
    mat2: Tensor,
    outDType: torch.dtype | str = torch.float16,
    transA: bool = False,
    transB: bool = False,
    formatA: bool = False,
    formatB: bool = False,
) -> Tensor:
    """Multiply float16 activations (M, K) by int8 weights (K, N), with no scale or zero point."""
