"""Normalising, rotating and caching MLA's compressed keys."""

from __future__ import annotations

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
    expect_writable,
    required,
)
from opreg_core.maths.indices import extremes
from opreg_core.maths.norms import weighted_rms_norm
from opreg_core.maths.nz import strip_width
from opreg_core.maths.paged import Slots
from opreg_core.maths.rotary import rotated_evens_first
from opreg_npu.tensors import as_cached, expect_broadcast, expect_count, expect_multiple

_MODES = ("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ")
_VALUE_WIDTH = 128


def kv_rmsnorm_rope_cache_meta(call: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kv, mode = call.kv, call.cache_mode
    expect_choice("cache_mode", mode, _MODES)
    expect("kv", kv, ("B", 1, "S", "C + R"), *FLOATS)
    k_width, c_width = _checked_widths(call)
    batch, _, length, _ = kv.shape
    leading = (batch, 1, "L") if mode == "Norm" else ("blocks", "block_size", 1)
    _check_cache(call, "k_cache", "k_rope_scale", (*leading, k_width))
    _check_cache(call, "ckv_cache", "c_kv_scale", (*call.k_cache.shape[:3], c_width))
    if "BLK" in mode:
        block_size = call.k_cache.shape[1]
        if block_size == 0:
            raise ArgumentError("k_cache", "have a positive block size", f"shape {list(call.k_cache.shape)}")
        expect_count(
            "index", call.index, batch * ((length + block_size - 1) // block_size), "block", *INDICES
        )
    else:
        expect_count("index", call.index, batch * length, "token", *INDICES)
    expect_device(kv.device, **{name: one for name, one in vars(call).items() if isinstance(one, Tensor)})
    k, c = (kv.new_empty(batch, 1, length, width) for width in (k_width, c_width))
    return call.k_cache, call.ckv_cache, k, c


def kv_rmsnorm_rope_cache(call: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    k_cache, ckv_cache, k_out, c_out = kv_rmsnorm_rope_cache_meta(call)
    pages = [cache.transpose(1, 2) if call.cache_mode == "Norm" else cache for cache in (k_cache, ckv_cache)]
    slots = Slots("index", _slots(call), pages[0])
    latent, rope = call.gamma.shape[0], call.cos.shape[3]
    normed = weighted_rms_norm(call.kv[..., :latent], call.gamma, call.epsilon)[0]
    if _has_value(call):
        k = torch.cat([rotated_evens_first(normed[..., :rope], call.cos, call.sin), normed[..., rope:]], -1)
        c = call.v.to(torch.float32, copy=True)
    else:
        k, c = rotated_evens_first(call.kv[..., latent:], call.cos, call.sin), normed
    store = slots.store_in_nz_order if call.cache_mode.endswith("NZ") else slots.store
    for values, cache, scale in zip((k, c), pages, (call.k_rope_scale, call.c_kv_scale), strict=True):
        store(as_cached(values.flatten(0, 2), cache, scale), cache)
    return k_cache, ckv_cache, k_out.copy_(k), c_out.copy_(c)


def _has_value(call: Any) -> bool:
    return call.v is not None and call.v.dim() > 0 and bool(call.v.shape[-1] == _VALUE_WIDTH)


def _checked_widths(call: Any) -> tuple[int, int]:
    """The widths of `k` and `c`."""
    *leading, width = call.kv.shape
    expect("gamma", call.gamma, (width if _has_value(call) else "C",), *FLOATS)
    expect("cos", call.cos, ("B", 1, "S", "R"), *FLOATS)
    latent, rope = call.gamma.shape[0], call.cos.shape[3]
    expect("sin", call.sin, ("B", 1, "S", rope), *FLOATS)
    expect_multiple("cos", call.cos, 2)
    expect_broadcast((*leading, rope), cos=call.cos, sin=call.sin)
    if not _has_value(call):
        expect("kv", call.kv, (*leading, latent + rope), *FLOATS)
        return rope, latent
    expect("v", call.v, (*leading, _VALUE_WIDTH), call.kv.dtype)
    if rope > width:
        raise ArgumentError("cos", f"be no wider than kv ({width})", f"shape {list(call.cos.shape)}")
    return width, _VALUE_WIDTH


def _check_cache(call: Any, name: str, scale_name: str, shape: tuple[Any, ...]) -> None:
    cache, scale = getattr(call, name), getattr(call, scale_name)
    expect(name, cache, shape, call.kv.dtype, torch.int8)
    expect_writable(**{name: cache})
    if call.cache_mode.endswith("NZ"):
        expect_multiple(name, cache, strip_width(cache.dtype))
    if cache.dtype == torch.int8:
        expect_count(
            scale_name, required(scale_name, scale, f"for an int8 {name}"), shape[3], "channel", *FLOATS
        )
    else:
        expect_absent(f"unless {name} is int8", **{scale_name: scale})


def _slots(call: Any) -> Tensor:
    """Each token's slot. In mode "Norm" a batch counts as a block."""
    index: Tensor = call.index.flatten().long()
    batch, _, length, _ = call.kv.shape
    if index.numel() == 0:
        return index
    if call.cache_mode == "Norm":
        rows, greatest = call.k_cache.shape[2], extremes(index)[1]
        if greatest >= rows:
            raise ArgumentError("index", f"be below the caches' length, {rows}", greatest)
        first_slots = torch.arange(batch, device=index.device).repeat_interleave(length) * rows
        return index.where(index < 0, index + first_slots)
    if "BLK" in call.cache_mode:
        block_size, token = call.k_cache.shape[1], torch.arange(length, device=index.device)
        # A negative index gives a negative block, and so negative slots.
        blocks: Tensor = index.view(batch, -1)[:, token // block_size] // block_size
        index = blocks * block_size + token % block_size
    return index.flatten()
