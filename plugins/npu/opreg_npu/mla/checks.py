"""The modes of the MLA prolog, and the checks of a call. A call has the arguments of v3."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_absent,
    expect_choice,
    expect_device,
    expect_rank,
    expect_writable,
    required,
)
from opreg_core.maths.nz import strip_width
from opreg_npu.tensors import expect_count, expect_multiple

# The values of kv_cache_quant_mode, and those that each weight_quant_mode allows.
PLAIN, PER_TENSOR, PER_CHANNEL, PER_TILE = range(4)
_CACHE_MODES = {0: (PLAIN,), 1: (PLAIN, PER_CHANNEL, PER_TILE), 2: (PLAIN, PER_TENSOR, PER_TILE)}


def with_v3_arguments(call: Any) -> Any:
    """Complete a call of v2, whose dtypes pick the mode."""
    weights = 2 if call.token_x.dtype == torch.int8 else int(call.weight_uq_qr.dtype == torch.int8)
    cache = (PLAIN, PER_CHANNEL, PER_TENSOR)[weights] if call.kv_cache.dtype == torch.int8 else PLAIN
    vars(call).update(
        weight_quant_mode=weights,
        kv_cache_quant_mode=cache,
        query_quant_mode=int(cache == PER_TENSOR),
        ckvkr_repo_mode=0,
        quant_scale_repo_mode=0,
        k_nope_clip_alpha=None,
        query_norm_flag=False,
        qc_qr_scale=1.0,
        kc_scale=1.0,
    )
    return call


def check(call: Any) -> None:
    _check_modes(call)
    x, weights = call.token_x, call.weight_quant_mode
    expect("weight_uk", call.weight_uk, ("N", "D", "C"), *FLOATS)
    heads, head_size, latent = call.weight_uk.shape
    dtype = call.weight_uk.dtype
    first_dtype = torch.int8 if weights == 2 else dtype
    expect_rank("token_x", x, 2, 3)
    expect("token_x", x, x.shape, first_dtype)
    *leading, hidden = x.shape
    expect("rope_sin", call.rope_sin, (*leading, "R"), *FLOATS)
    expect("rope_cos", call.rope_cos, call.rope_sin.shape, *FLOATS)
    expect_multiple("rope_sin", call.rope_sin, 2)
    expect("weight_dq", call.weight_dq, (hidden, "Cq"), first_dtype)
    rope, rank, tokens = call.rope_sin.shape[-1], call.weight_dq.shape[1], math.prod(leading)
    query_width = heads * (head_size + rope)
    expect("weight_uq_qr", call.weight_uq_qr, (rank, query_width), torch.int8 if weights else dtype)
    expect("weight_dkv_kr", call.weight_dkv_kr, (hidden, latent + rope), first_dtype)
    expect("rmsnorm_gamma_cq", call.rmsnorm_gamma_cq, (rank,), *FLOATS)
    expect("rmsnorm_gamma_ckv", call.rmsnorm_gamma_ckv, (latent,), *FLOATS)
    expect_count(
        "cache_index",
        required("cache_index", call.cache_index, "for a paged cache"),
        tokens,
        "token",
        *INDICES,
    )
    _check_caches(call, latent, rope)

    mode = call.kv_cache_quant_mode
    one_for_all = (
        mode == PER_TENSOR and call.quant_scale_ckv is not None and call.quant_scale_ckv.numel() == 1
    )
    for name, used, count, what in (
        ("dequant_scale_x", weights == 2, tokens, "token"),
        ("dequant_scale_w_dq", weights == 2, rank, "column"),
        ("dequant_scale_w_uq_qr", weights > 0, query_width, "column"),
        ("dequant_scale_w_dkv_kr", weights == 2, latent + rope, "column"),
        ("quant_scale_ckv", mode in (PER_TENSOR, PER_CHANNEL), 1 if one_for_all else latent, "channel"),
        ("quant_scale_ckr", mode == PER_CHANNEL, rope, "channel"),
        ("smooth_scales_cq", weights > 0 and call.smooth_scales_cq is not None, rank, "channel"),
        ("k_nope_clip_alpha", mode == PER_TILE and call.k_nope_clip_alpha is not None, 1, "call"),
    ):
        reason = f"with weight_quant_mode {weights} and kv_cache_quant_mode {mode}"
        if used:
            expect_count(name, required(name, getattr(call, name), reason), count, what, *FLOATS)
        else:
            expect_absent(reason, **{name: getattr(call, name)})
    expect_device(x.device, **{name: one for name, one in vars(call).items() if isinstance(one, Tensor)})


def _check_modes(call: Any) -> None:
    weights, mode = call.weight_quant_mode, call.kv_cache_quant_mode
    expect_choice("weight_quant_mode", weights, _CACHE_MODES)
    expect_choice(f"kv_cache_quant_mode, with weight_quant_mode {weights},", mode, _CACHE_MODES[weights])
    for name, choices in (
        ("query_quant_mode", [int(mode == PER_TENSOR)]),
        ("ckvkr_repo_mode", [int(mode == PER_TILE)]),
        ("quant_scale_repo_mode", [int(mode == PER_TILE)]),
    ):
        expect_choice(f"{name}, with kv_cache_quant_mode {mode},", getattr(call, name), choices)
    expect_choice("cache_mode", call.cache_mode, ("PA_BSND", "PA_NZ"))
    if mode == PER_TILE:
        expect_choice(f"cache_mode, with kv_cache_quant_mode {mode},", call.cache_mode, ("PA_BSND",))


def _check_caches(call: Any, latent: int, rope: int) -> None:
    mode, dtype = call.kv_cache_quant_mode, call.weight_uk.dtype
    width, written = latent, {"kv_cache": call.kv_cache}
    if mode == PER_TILE:
        if call.tile_size < 1 or latent % call.tile_size != 0:
            raise ArgumentError("tile_size", f"divide the latent width, {latent}", call.tile_size)
        width = latent + 2 * rope + 4 * (latent // call.tile_size)
    expect(
        "kv_cache", call.kv_cache, ("blocks", "block_size", 1, width), dtype if mode == PLAIN else torch.int8
    )
    if mode != PER_TILE:
        written["kr_cache"] = call.kr_cache
        expect(
            "kr_cache",
            call.kr_cache,
            (*call.kv_cache.shape[:3], rope),
            torch.int8 if mode == PER_CHANNEL else dtype,
        )
    expect_writable(**written)
    if call.cache_mode == "PA_NZ":
        for name, cache in written.items():
            expect_multiple(name, cache, strip_width(cache.dtype))
