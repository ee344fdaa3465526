"""The MLA prolog in float64, with only the roundings that the op is defined by."""

import torch
from npu_cache_reference import int8
from npu_norm_reference import rms_norm
from npu_rotary_reference import interleave_rope


def r(values):
    return values.bfloat16().double()


def dynamic(values):
    unit = values.abs().amax(-1, keepdim=True) / 127
    return unit, int8(values / unit)


def prolog(x, w_dq, w_uq_qr, w_uk, w_dkv_kr, gamma_cq, gamma_ckv, sin, cos, options):
    """For `x [T, He]`: the five results of v3 (None if unused), and the two unquantised rows for the caches."""

    def product(x, weight, row_scale, name):
        exact = x.double() @ weight.double()
        return (
            exact * row_scale * options[f"dequant_scale_{name}"] if weight.dtype == torch.int8 else r(exact)
        )

    heads, head_size, latent = w_uk.shape
    x_scale, cq_scale, query_scale = options.get("dequant_scale_x"), None, None
    cq = rms_norm(product(x, w_dq, x_scale, "w_dq"), gamma_cq, options["rmsnorm_epsilon_cq"])[0]
    cq = cq * options.get("qc_qr_scale", 1)
    if w_uq_qr.dtype == torch.int8:
        cq_scale, cq = dynamic(cq * options.get("smooth_scales_cq", 1))
    else:
        cq = r(cq)
    by_head = product(cq, w_uq_qr, cq_scale, "w_uq_qr").view(len(x), heads, -1)
    query = r(torch.einsum("thd,hdc->thc", r(by_head[..., :head_size]), w_uk.double()))
    query_rope = r(interleave_rope(by_head[..., head_size:], cos[:, None], sin[:, None]))
    if options["query_quant_mode"]:
        query_scale, query = dynamic(query)
        query_rope = r(query_rope * options["quant_scale_ckv"][0, 0] / query_scale)
    keys = product(x, w_dkv_kr, x_scale, "w_dkv_kr")
    c = rms_norm(keys[:, :latent], gamma_ckv, options["rmsnorm_epsilon_ckv"])[0] * options.get("kc_scale", 1)
    return (query, query_rope, query_scale, cq, cq_scale), (c, interleave_rope(keys[:, latent:], cos, sin))
