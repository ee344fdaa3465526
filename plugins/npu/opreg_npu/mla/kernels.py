"""The MLA prolog. Results are rounded to the dtype of `weight_uk`, which on an NPU is bfloat16."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from opreg_core.maths.matmul import widened_matmul
from opreg_core.maths.norms import weighted_rms_norm
from opreg_core.maths.paged import Slots
from opreg_core.maths.quantise import as_bytes, quantize, quantize_rows, scaled_product
from opreg_core.maths.rotary import rotated_evens_first
from opreg_npu.mla.checks import PER_TENSOR, PER_TILE, check, with_v3_arguments
from opreg_npu.tensors import as_cached, on_clones

_LEAST_PEAK = 1e-8


def prolog_v3_meta(call: Any) -> tuple[Tensor, ...]:
    check(call)
    heads, _, latent = call.weight_uk.shape
    leading, new = call.token_x.shape[:-1], call.weight_uk.new_empty
    tokens, per_tensor = math.prod(leading), call.kv_cache_quant_mode == PER_TENSOR
    with_norm = call.query_norm_flag
    return (
        new(*leading, heads, latent, dtype=torch.int8 if per_tensor else None),
        new(*leading, heads, call.rope_sin.shape[-1]),
        new((tokens, heads, 1) if per_tensor else 0, dtype=torch.float32),
        call.weight_uq_qr.new_empty((*leading, call.weight_dq.shape[1]) if with_norm else 0),
        new((tokens, 1) if with_norm and call.weight_quant_mode else 0, dtype=torch.float32),
    )


def prolog_v3(call: Any) -> tuple[Tensor, ...]:
    results = prolog_v3_meta(call)
    slots = Slots("cache_index", call.cache_index.flatten(), call.kv_cache)
    x, cos, sin = (tensor.flatten(0, -2) for tensor in (call.token_x, call.rope_cos, call.rope_sin))
    for result, values in zip(results, _queries(call, x, cos[:, None], sin[:, None]), strict=True):
        if values is not None and result.numel():
            result.view(values.shape).copy_(values)
    store = slots.store_in_nz_order if call.cache_mode == "PA_NZ" else slots.store
    for tokens, cache in _keys(call, x, cos, sin):
        store(tokens, cache)
    return results


def prolog_v2_meta(call: Any) -> tuple[Tensor, ...]:
    return _as_v2(call, prolog_v3_meta(with_v3_arguments(call)))


def prolog_v2(call: Any) -> tuple[Tensor, ...]:
    return _as_v2(call, prolog_v3(with_v3_arguments(call)))


prolog_v3_functional = on_clones(prolog_v3, "kv_cache", "kr_cache")
prolog_v3_functional_meta = on_clones(prolog_v3_meta, "kv_cache", "kr_cache")


def _as_v2(call: Any, results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    query, query_rope, scale, _, _ = results
    scale = scale if call.kv_cache_quant_mode == PER_TENSOR else scale.new_zeros(1)
    return query, query_rope, call.kv_cache, call.kr_cache, scale


def _project(x: Tensor, weight: Tensor, row_scale: Tensor | None, column_scale: Tensor | None) -> Tensor:
    """A product of floats is rounded to their dtype. One of int8 values stays in float32."""
    if row_scale is None or column_scale is None:
        return widened_matmul(x, weight, weight.dtype)
    return scaled_product(x, weight, column_scale, row_scale)


def _queries(call: Any, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor | None, ...]:
    """The five results of v3, with one dimension of tokens."""
    dtype, (heads, head_size, _) = call.weight_uk.dtype, call.weight_uk.shape
    cq = _project(x, call.weight_dq, call.dequant_scale_x, call.dequant_scale_w_dq)
    cq = weighted_rms_norm(cq, call.rmsnorm_gamma_cq, call.rmsnorm_epsilon_cq)[0].mul_(call.qc_qr_scale)
    cq_scale = query_scale = None
    if call.weight_quant_mode:
        cq, cq_scale = quantize_rows(
            cq if call.smooth_scales_cq is None else cq * call.smooth_scales_cq.flatten()
        )
    else:
        cq = cq.to(dtype)
    by_head = _project(cq, call.weight_uq_qr, cq_scale, call.dequant_scale_w_uq_qr)
    by_head = by_head.view(len(x), heads, head_size + cos.shape[-1])
    query = widened_matmul(
        by_head[..., :head_size].to(dtype).transpose(0, 1), call.weight_uk, dtype
    ).transpose(0, 1)
    query_rope = rotated_evens_first(by_head[..., head_size:], cos, sin).to(dtype)
    if call.kv_cache_quant_mode == PER_TENSOR:
        query, query_scale = quantize_rows(query)
        # A padding token of zeros must not give NaN.
        query_rope = (query_rope.float() * _cache_scale(call) / query_scale).where(query_scale != 0, 0)
    return query, query_rope, query_scale, cq, cq_scale


def _keys(call: Any, x: Tensor, cos: Tensor, sin: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The rows for each cache, with that cache."""
    latent = call.weight_uk.shape[2]
    projected = _project(x, call.weight_dkv_kr, call.dequant_scale_x, call.dequant_scale_w_dkv_kr)
    c = weighted_rms_norm(projected[:, :latent], call.rmsnorm_gamma_ckv, call.rmsnorm_epsilon_ckv)[0]
    c, kr = c.mul_(call.kc_scale), rotated_evens_first(projected[:, latent:], cos, sin)
    if call.kv_cache_quant_mode == PER_TILE:
        return [(_tiled_rows(c, kr, call.tile_size, call.k_nope_clip_alpha), call.kv_cache)]
    scale = _cache_scale(call) if call.kv_cache_quant_mode == PER_TENSOR else call.quant_scale_ckv
    return [
        (as_cached(c, call.kv_cache, scale), call.kv_cache),
        (as_cached(kr, call.kr_cache, call.quant_scale_ckr), call.kr_cache),
    ]


def _cache_scale(call: Any) -> Tensor:
    scale: Tensor = call.quant_scale_ckv.flatten()[0]
    return scale


def _tiled_rows(c: Tensor, kr: Tensor, tile_size: int, clip: Tensor | None) -> Tensor:
    tiles = c.unflatten(1, (c.shape[1] // tile_size, tile_size))
    peaks = tiles.abs().amax(2, keepdim=True).clamp_(min=_LEAST_PEAK)
    if clip is not None:
        peaks *= clip.flatten()
    units = peaks / 127
    parts = (
        quantize(tiles.clamp(-peaks, peaks), units).flatten(1).to(torch.int8),
        kr.bfloat16(),
        units[..., 0],
    )
    return torch.cat([as_bytes(part) for part in parts], 1).view(torch.int8)
