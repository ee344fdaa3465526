"""Decoding over a paged cache: one query for each sequence."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_ascend.scales import read_descale
from opreg_atb.attention.calls import Checked, Function, expect_floats, kernel_and_meta
from opreg_atb.attention.masks import DecodeAlibi
from opreg_atb.attention.paged import PagedCall
from opreg_core.authoring.checks import expect, expect_choice, expect_device, expect_dtype, required
from opreg_core.maths.attention import attend

_NO_MASK, _ALIBI = 0, 2
_INT8_CACHE, _INT8_THROUGHOUT = 1, 3
_OUT_DTYPES = {1: torch.float16, 27: torch.bfloat16}


def _paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> Checked:
    call = PagedCall(
        query,
        key_cache,
        value_cache,
        block_table,
        None,
        context_lens,
        num_heads,
        num_kv_heads,
        scale_value,
        out,
    )
    return call.check().run, None


def _paged_attention_v2(
    query: Tensor,
    key_cache: Tensor,
    block_table: Tensor,
    context_lens: Sequence[int],
    *,
    value_cache: Tensor | None = None,
    mask: Tensor | None = None,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    mask_type: int = _NO_MASK,
    workspace: Tensor | None = None,
    out: Tensor,
) -> Checked:
    expect_choice("mask_type", mask_type, (_NO_MASK, _ALIBI))
    values = required("value_cache", value_cache, "despite its default")
    call = PagedCall(
        query, key_cache, values, block_table, None, context_lens, num_heads, num_kv_heads, scale_value, out
    ).check()
    if mask_type == _ALIBI:
        mask = required("mask", mask, "with mask_type 2")
        call.mask = DecodeAlibi(mask, query, num_heads, may_be_tiled=call.is_tiled)
    return call.run, out


def _paged_attention_mla(
    query: Tensor,
    key_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    mla_vheadsize: int,
    out: Tensor,
) -> Checked:
    expect_choice("num_kv_heads", num_kv_heads, (1,))
    call = PagedCall(
        query, key_cache, mla_vheadsize, block_table, None, context_lens, num_heads, 1, scale_value, out
    )
    return call.check(may_be_tiled=False).run, None


def _paged_attention_quant(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    quant_type: int,
    outdata_type: int,
    k_descale: Tensor,
    v_descale: Tensor,
    out: Tensor,
) -> Checked:
    expect_choice("quant_type", quant_type, (_INT8_CACHE, _INT8_THROUGHOUT))
    call = PagedCall(
        query,
        key_cache,
        value_cache,
        block_table,
        None,
        context_lens,
        num_heads,
        num_kv_heads,
        scale_value,
        out,
    )
    call.check_shapes(may_be_tiled=False)
    expect_dtype("key_cache", key_cache, torch.int8)
    expect_dtype("value_cache", value_cache, torch.int8)
    expect_device(query.device, k_descale=k_descale, v_descale=v_descale)
    if quant_type == _INT8_CACHE:
        expect_floats("query", query)
        expect_dtype("out", out, query.dtype)
        expect("k_descale", k_descale, (call.kv_heads * key_cache.shape[3],), torch.float32, torch.int64)
        expect("v_descale", v_descale, (call.kv_heads * value_cache.shape[3],), torch.float32, torch.int64)
        return partial(_attend_int8_cache, call, k_descale, v_descale), None
    expect_dtype("query", query, torch.int8)
    expect_choice("outdata_type", outdata_type, _OUT_DTYPES)
    expect_dtype("out", out, _OUT_DTYPES[outdata_type])
    expect("k_descale", k_descale, (num_heads,), torch.float32)
    expect("v_descale", v_descale, (num_heads,), torch.float32)
    return partial(_attend_int8_throughout, call, k_descale, v_descale), None


def _attend_int8_cache(call: PagedCall, k_descale: Tensor, v_descale: Tensor) -> None:
    """Scales per channel commute with both products, so they go on the query and the result, not the cache."""

    def by_query_head(descale: Tensor) -> Tensor:
        by_kv_head = read_descale(descale).reshape(call.kv_heads, -1)
        return by_kv_head.repeat_interleave(call.heads // call.kv_heads, 0)

    spans, keys, values = call.locate()
    query, out = call.query[: len(spans)] * by_query_head(k_descale), call.out[: len(spans)]
    result = query.new_empty(out.shape)
    attend(query, keys, values, spans, scale=call.scale, out=result)
    out.copy_(result.mul_(by_query_head(v_descale)))


def _attend_int8_throughout(call: PagedCall, k_descale: Tensor, v_descale: Tensor) -> None:
    def quantised_softmax(products: Tensor) -> Tensor:
        scores = products.mul_(k_descale[:, None, None]).mul_(call.scale)
        powers = scores.sub_(scores.amax(-1, keepdim=True)).exp_()
        levels = (127 * powers).half().round_()
        return levels * (v_descale[:, None, None] / (127 * powers.sum(-1, keepdim=True)))

    spans, keys, values = call.locate()
    attend(call.query, keys, values, spans, scale=1.0, out=call.out, softmax=quantised_softmax)


def _workspace_query(meta: Function) -> Function:
    def workspace(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        meta(query, *args, **kwargs)
        return query.new_empty(0, dtype=torch.uint8)

    return workspace


paged_attention, paged_attention_meta = kernel_and_meta(_paged_attention)
paged_attention_v2, paged_attention_v2_meta = kernel_and_meta(_paged_attention_v2)
paged_attention_mla, paged_attention_mla_meta = kernel_and_meta(_paged_attention_mla)
paged_attention_quant, paged_attention_quant_meta = kernel_and_meta(_paged_attention_quant)
workspace = workspace_meta = _workspace_query(paged_attention_meta)
workspace_v2 = workspace_v2_meta = _workspace_query(paged_attention_v2_meta)
