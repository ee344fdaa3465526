"""Sample calls of the latent attention ops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opreg_atb.declaring import in_nz
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros
from opreg_core.maths import nz

_HEADS, _BLOCK_SIZE = 8, 128
_F16, _BF16, _F32 = torch.float16, torch.bfloat16, torch.float32


def _extended(sample: Sample, *args: object, **kwargs: object) -> Sample:
    return replace(sample, args=(*sample.args, *args), kwargs={**sample.kwargs, **kwargs})


def _caches(draw: Draws, dtype: torch.dtype, cache_mode: str | None, blocks: int) -> list[Tensor]:
    latent_dtype = torch.int8 if cache_mode == "int8_nzcache" else dtype
    caches = [
        draw.values(blocks, _BLOCK_SIZE, 512, dtype=latent_dtype),
        draw.values(blocks, _BLOCK_SIZE, 64, dtype=dtype),
    ]
    return [
        nz.tile(cache, nz.strip_width(cache.dtype)) if cache_mode else cache.unsqueeze(2) for cache in caches
    ]


def _decode(name: str, dtype: torch.dtype, **options: Any) -> Sample:
    draw = Draws(0)
    tokens = sum(options.get("qseqlen", [1, 1]))
    ctkv, k_rope = _caches(draw, dtype, options.get("cache_mode"), 3)
    queries = draw.values(tokens, _HEADS, 512, dtype=ctkv.dtype), draw.values(tokens, _HEADS, 64, dtype=dtype)
    if ctkv.dtype == torch.int8:
        options |= {
            "qk_descale": draw.scales(_HEADS, around=2e-4, dtype=_F32),
            "pv_descale": draw.scales(_HEADS, around=0.01, dtype=_F32),
        }
    args = (*queries, ctkv, k_rope, indices([[2, 0], [1, -1]]), [140, 9], _HEADS, 0.04, 1)
    formats = in_nz("ctkv", "k_rope") if "cache_mode" in options else {}
    return Sample(args, options, name=name, rtol=0.02, atol=0.02, formats=formats)


def _with_output(sample: Sample) -> Sample:
    q_nope, q_rope = sample.args[:2]
    return _extended(sample, output=zeros(*q_nope.shape, dtype=q_rope.dtype))


def decode() -> Iterator[Sample]:
    several = {"calc_type": "calc_type_spec", "qseqlen": [2, 2]}
    yield _decode("ND", _F16)
    yield _decode("NZ", _BF16, cache_mode="nzcache")
    yield _decode("int8", _F16, cache_mode="int8_nzcache")
    hidden = torch.arange(140, device="cpu") > indices([[138], [139], [7], [8]])
    yield _decode("mask", _F16, mask=hidden.to(_F16) * -10000, mask_type="mask_type_spec", **several)
    triangle = (zeros(129, 128, dtype=_F16) - 10000).triu()
    yield _decode("causal", _F16, mask=triangle, mask_type="mask_type_free", **several)


def decode_out() -> Iterator[Sample]:
    return map(_with_output, decode())


def decode_lse() -> Iterator[Sample]:
    yield _extended(_decode("ring", _F16, calc_type="calc_type_ring"), True)
    yield _extended(_decode("NZ ring", _BF16, calc_type="calc_type_ring", cache_mode="nzcache"), True)


def decode_lse_out() -> Iterator[Sample]:
    for sample in decode_lse():
        yield _extended(_with_output(sample), lse=zeros(2, _HEADS, 1, dtype=sample.args[1].dtype))
    sample = _decode("int8 ring", _F16, calc_type="calc_type_ring", cache_mode="int8_nzcache")
    yield _extended(_with_output(sample), True, lse=zeros(2, _HEADS, 1, dtype=_F32))


def workspace() -> Iterator[Sample]:
    yield _extended(_decode("ND", _F16), False)


def ring() -> Iterator[Sample]:
    draw = Draws(1)
    merge = {"pre_out": draw.values(7, 4, 128, dtype=_BF16), "prev_lse": draw.values(4, 7, dtype=_F32)}
    for name, dtype, groups, seqlen, options in (
        ("first, causal", _F16, 4, [4, 3], {"mask_type": "mask_type_triu"}),
        ("merged, grouped", _BF16, 2, [[4, 3], [6, 5]], {"calc_type": "calc_type_default", **merge}),
    ):
        lengths = indices(seqlen)
        keys = int(lengths.expand(2, -1)[1].sum())
        queries = (draw.values(7, 4, size, dtype=dtype) for size in (128, 64))
        keys_and_values = (draw.values(keys, groups, size, dtype=dtype) for size in (128, 64, 128))
        mask = (zeros(512, 512, dtype=dtype) + (1 if dtype == _BF16 else -10000)).triu(1)
        args = (*queries, *keys_and_values, mask, lengths, 4, groups)
        yield Sample(args, {"qk_scale": 0.07, **options}, name=name, rtol=0.02, atol=0.02)


def ring_out() -> Iterator[Sample]:
    for sample in ring():
        yield _extended(
            sample, output=zeros(7, 4, 128, dtype=sample.args[0].dtype), softmax_lse=zeros(4, 7, dtype=_F32)
        )


def _preprocess(
    name: str, dtype: torch.dtype, hidden: int, *, half_weights: bool = False, **options: Any
) -> Sample:
    draw, tokens, heads = Draws(2), 3, 2
    per_tensor, cache_mode = "quant_mode" in options, options.get("cache_mode")
    args = [draw.values(tokens, hidden, dtype=dtype)]
    for suffix, inputs, outputs in (("0", hidden, 2112), ("1", 1536, heads * 192)):
        weight = draw.values(outputs, inputs, dtype=dtype if half_weights else torch.int8, scale=inputs**-0.5)
        if cache_mode:
            weight = nz.tile(weight, nz.strip_width(weight.dtype)).unsqueeze(0)
        descale = draw.scales(outputs, around=inputs**-0.5 / (74 * 30 if per_tensor else 74), dtype=_F32)
        if per_tensor:
            descale = descale.view(torch.int32).long() if dtype == _F16 else descale
            options[f"quant_scale{suffix}"] = draw.scales(1, around=1 / 30, dtype=dtype)
            options[f"quant_offset{suffix}"] = draw.integers(1, low=-3, high=4)
            options[f"bias{suffix}"] = draw.integers(outputs, low=-999, high=999, dtype=torch.int32)
        args += [
            draw.scales(inputs, around=1, dtype=dtype),
            draw.values(inputs, dtype=dtype, scale=0.1),
            weight,
            descale,
        ]
    angles = draw.values(tokens, 32, dtype=_F32).repeat(1, 2)
    args += [draw.scales(512, around=1, dtype=dtype), angles.cos().to(dtype), angles.sin().to(dtype)]
    args += [draw.values(heads, 128, 512, dtype=dtype, scale=0.09), *_caches(draw, dtype, cache_mode, 2)]
    is_int8 = cache_mode == "int8_nzcache"
    if is_int8:
        options |= {
            "ctkv_scale": draw.scales(1, around=0.05, dtype=dtype),
            "q_nope_scale": draw.scales(heads, around=20, dtype=dtype),
        }
    formats = in_nz("wdqkv", "wuq", "kv_cache", "kv_cache_rope") if cache_mode else {}
    args.append(indices([130, -1, 4]))
    return Sample(tuple(args), options, name=name, rtol=0.02, atol=1 if is_int8 else 0.06, formats=formats)


def preprocess() -> Iterator[Sample]:
    per_tensor: dict[str, Any] = {"quant_mode": "per_tensor_quant_asymm"}
    yield _preprocess("per tensor, int8 cache", _F16, 2048, cache_mode="int8_nzcache", **per_tensor)
    # These are narrower than an NPU takes, to stay small.
    yield _preprocess("per token", _F16, 64)
    yield _preprocess("float weights, NZ", _BF16, 64, half_weights=True, cache_mode="nzcache", **per_tensor)


def preprocess_out() -> Iterator[Sample]:
    for sample in preprocess():
        latents, ropes = sample.args[13:15]
        queries = {
            "q_out0": zeros(3, 2, 512, dtype=latents.dtype),
            "q_out1": zeros(3, 2, 64, dtype=ropes.dtype),
        }
        if sample.formats:
            sample = replace(sample, formats={**sample.formats, **in_nz("kv_cache_out0", "kv_cache_out1")})
        yield _extended(sample, kv_cache_out0=latents.clone(), kv_cache_out1=ropes.clone(), **queries)
