"""The docs of the quantising ops."""

_Q = """Q saturates and takes the nearest value, ties to even. hifloat8 comes in uint8, and int4 in int32,
    8 to an element, the first in the lowest nibble."""

QUANTIZE = f"""Quantise input with given scales and zero points.

    Q(input / scales + zero_points), or Q(input * scales + zero_points) if div_mode is False

    scales, zero_points: one element, a vector along axis, or a shape that broadcasts.
    dtype: int8, FP8 or hifloat8; with div_mode also uint8 and int32, and without it int4.

    {_Q}

    Traps: without div_mode, every axis but -2 means the last, and torch.int32 means int4.
    """

ANTI_QUANT = """Dequantise x: (x + offset) * scale, in dst_dtype (float16 by default).

    x: int8, FP8, hifloat8 in uint8, or int4 in int32. src_dtype may only confirm that.
    scale, offset: one element, a vector along the last axis, or a shape that broadcasts.

    Traps: the offset is added. An int32 x gives 8 times its last size.
    """

_ROWS = f"""input: [..., D]. v is input * smooth_scales.
    smooth_scales: [D], or [G, D] with group_index [G], the cumulative ends of the groups among all rows.
    dst_type: int8 (the default), FP8, hifloat8, or torch.quint4x2 for int4. qmax is its largest value.
    quant_mode: "pertoken" gives a scale for each row, "pertensor" one in all, and "perchannel" one for each
        column of each matrix; smooth_scales then has a value for each row.

    {_Q}"""

DYNAMIC_QUANT = f"""Quantise each row by its largest magnitude. Returns (y, float32 scale).

    scale = max|v| / qmax, y = Q(v / scale). A row of zeros gives zeros.

    {_ROWS}
    """

ASYMMETRIC = f"""Quantise each row by its range. Returns (y, float32 scale, float32 offset).

    scale = max((max v - min v) / the type's range, 1e-12), offset = qmax - max v / scale
    y = Q(v / scale + offset)

    {_ROWS}

    Traps: offset is not rounded.
    """

MX_QUANT = """Quantise to FP8 or FP4 in blocks along axis, each with an e8m0 scale. Returns (y, scale).

    y: like input for FP8. FP4, the default, is uint8 with the last size halved, whichever axis is quantised.
    scale: uint8. It has pairs of blocks at axis, and a further last axis of 2. An unused slot holds 0.
    scale_alg: 0 puts a block's largest exponent at the type's, so values may saturate. 1, for FP8, takes the
        smallest scale at which neither they nor max_low_bound do.
    round_mode: "rint"; for FP4 also "round" (ties away from zero) and "floor".

    Traps: FP4 must be named by torch_npu's codes, 296 (e2m1) or 297 (e1m2).
    """

BLOCK_QUANT = f"""Quantise x [M, N] or [B, M, N] in tiles of row_block_size by col_block_size. Returns (y, scale).

    scale = max|tile| / qmax in float32, y = Q(x / scale)

    dst_type: int8, FP8, or hifloat8 with round_mode "round".

    {_Q}

    Traps: a positive min_scale is a ceiling: scale is at most 1 / min_scale.
    """

QUANT_MAX = """Scale x and cast it to 8-bit floats, and find its largest magnitude. Returns (y, amax).

    y = Q(x * scale[g]), amax[g] = max|x| in the dtype of x, for each group g

    group_list: the cumulative ends of the groups along axis 0. Rows after them give 0. With fewer than two
        entries all of x is one group.
    scale: float32, for each group or for all.
    dst_dtype: FP8 with round_mode "rint", or hifloat8 (in uint8) with "round".

    The portable kernel does not implement round_mode "hybrid".
    """

TRANS_QUANT_PARAM = """Pack a float32 scale and offset into the int64 scale that the quantised matmuls take.

    Bits 13 to 31 are the scale's, bits 37 to 45 the offset, rounded and clamped to -256..255. Bit 46 is set.

    round_mode: 0 cuts the scale's last 13 bits, and 1 rounds them off.
    """

INT4PACK = """Pack the last axis of a contiguous 2-D or 3-D weight 8 to 1, the first in the lowest nibble.

    weight: int32, which gives its low 4 bits, or float32, which gives the e2m1 code of its value cut to one
        fraction bit, or 0 if there is none. The result keeps the dtype.

    Traps: a float32 result holds bits, not numbers. inner_k_tiles has no effect.
    """

_NORM = """s = x1 + x2, v = s / sqrt(mean(s ** 2) + epsilon) * gamma + beta, in float32

    gamma, beta: shaped like the last axes of x1, over which the mean is taken."""

NORM_QUANT = f"""Add, RMS-normalise, and quantise twice with given scales. Returns (y1, y2, s).

    {_NORM}
    scales1, zero_points1: shaped like gamma. y1 = Q(v / scales1 + zero_points1), or v * scales1 without div_mode.
    scales2, zero_points2: the same for y2. They are 1 and 0 if absent.
    dst_type: int8 (the default), FP8 or hifloat8.

    {_Q}
    """

NORM_DYNAMIC_QUANT = f"""Add, RMS-normalise, and quantise each row, once or twice. Returns (y1, y2, s, scale1, scale2).

    {_NORM}
    smooth_scale1, smooth_scale2: (y, scale) is npu_dynamic_quant of v * smooth_scale.
    output_mask: which pairs are made. By default the first is, and the second if both smooth scales are given.
    y_dtype: int8 (the default), int4, FP8 or hifloat8.

    Traps: a pair that is not made is two 0-dim zeros.
    """

SWIGLU_QUANT = """Dequantise x [..., 2H], apply SwiGLU, and quantise. Returns (y [..., H], float32 scale [...]).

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
