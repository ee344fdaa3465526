"""Paged attention over MX FP8 queries, keys and values, with probabilities that are rounded to FP8 too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from opreg_catlass.attention.batch import expect_dense_mask
from opreg_catlass.attention.kernels import Call, masked_batch, masked_on_npu
from opreg_catlass.mx.operands import expect_flat, expect_scales
from opreg_core import ArgumentError
from opreg_core.maths.attention import Span, attend
from opreg_core.maths.mx import BLOCK, cdiv, decode_fp8, decode_scales, encode_fp8, scale_blocks_

_KEY_TILE = 128
_PAIR = 2 * BLOCK


def attention_meta(*arguments: Any) -> Tensor:
    call = Call(*arguments[:7])
    q_scale, k_scale, v_scale, p_scale, *options = arguments[7:]
    call.check((torch.float8_e4m3fn,), *options)
    if options[-1] == 1:
        expect_dense_mask(call.query, call.mask)
    pages, slots, heads, width = call.key.shape
    if width % _PAIR != 0 or slots % _PAIR != 0:
        expected = f"have multiples of {_PAIR} as S and D in (P, S, Hkv, D)"
        raise ArgumentError("key", expected, f"shape {list(call.key.shape)}")
    device = call.query.device
    expect_scales("q_scale", q_scale, device, *call.query.shape[:2], width // BLOCK)
    expect_scales("k_scale", k_scale, device, pages, slots, heads, width // BLOCK)
    expect_scales("v_scale", v_scale, device, pages, slots // _PAIR, heads, width, 2)
    if p_scale is not None:
        expect_flat("p_scale", p_scale, torch.float32, device, 1)
    return call.query.new_empty(call.query.shape, dtype=torch.float16)


def _read_p_scale(p_scale: Tensor | None) -> float:
    factor = 1.0 if p_scale is None else p_scale.item()
    if not 0 < factor < inf:
        raise ArgumentError("p_scale", "be positive and finite", factor)
    return factor


def attention(*arguments: Any) -> Tensor:
    out = attention_meta(*arguments).zero_()
    call, batch = Call(*arguments[:7]), masked_batch(*arguments)
    softmax = partial(_rounded_softmax, _read_p_scale(arguments[10]))
    pages, slots, heads, width = call.key.shape
    q_scale, k_scale, v_scale = (scales.view(torch.uint8) for scales in arguments[7:10])
    q_scale = q_scale.reshape(*call.query.shape[:2], width // BLOCK)
    k_scale = k_scale.reshape(pages, slots, heads, width // BLOCK)
    v_scale = v_scale.reshape(pages, slots // _PAIR, heads, width, 2).movedim(4, 2).flatten(1, 2)

    def gather(span: Span, paged: Tensor, count: int) -> Tensor:
        ids = call.block_table[span.number, : cdiv(span.keys, slots)]
        return paged.view(torch.uint8)[ids].flatten(0, 1)[:count].view(paged.dtype)

    def keys(span: Span) -> Tensor:
        scales = decode_scales(gather(span, k_scale, span.keys))
        return scale_blocks_(decode_fp8(gather(span, call.key, span.keys)), scales)

    def values(span: Span) -> Tensor:
        tokens = decode_fp8(gather(span, call.value, span.keys))
        scales = decode_scales(gather(span, v_scale, cdiv(span.keys, BLOCK)))
        scale_blocks_(tokens.movedim(0, -1), scales.movedim(0, -1))
        return tokens

    query = scale_blocks_(decode_fp8(call.query), decode_scales(q_scale))
    attend(query, keys, values, batch.spans, scale=width**-0.5, out=out, bias=batch.bias, softmax=softmax)
    return out


def _rounded_softmax(factor: float, scores: Tensor) -> Tensor:
    """The weights that a running softmax amounts to when it rounds each tile's probabilities to FP8.

    A tile is rounded relative to the largest score so far, and rescaled later by how much that grew.
    """
    count = scores.shape[-1]
    tiles = pad(scores, (0, -count % _KEY_TILE), value=-inf).unflatten(-1, (-1, _KEY_TILE))
    peaks = tiles.amax(-1, keepdim=True).cummax(-2).values
    exact = tiles.sub_(peaks).exp_().mul_(factor)
    decay = (peaks - peaks[..., -1:, :]).exp_()
    total = (exact.sum(-1, keepdim=True) * decay).sum(-2, keepdim=True)
    return decode_fp8(encode_fp8(exact)).mul_(decay / total).flatten(-2)[..., :count]


def on_npu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    _read_p_scale(arguments[10])
    return masked_on_npu(op, *arguments)
