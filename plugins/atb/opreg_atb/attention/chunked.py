"""Prefill over a paged cache: each sequence's queries are the last of its cached tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_atb.arguments import option
from opreg_atb.attention.calls import Checked, Lengths, Names, kernel_and_meta, kv_head_count
from opreg_atb.attention.compressed_masks import ALIBI_LINEAR, ALIBI_ROOT, TRIANGLE, Triangle, compressed_mask
from opreg_atb.attention.masks import CAUSAL, TokenMask
from opreg_atb.attention.paged import PagedCall
from opreg_core.authoring.checks import expect_choice, required

_SPLITFUSE_TRIANGLE = 5
_ENCODER = Names("q_headnum", "kv_headnum", "key", "value", "block_tables", "seqlen", "kv_seqlen", "output")
_ENCODER_MASKS = {
    "mask_type_causal_mask": None,
    "mask_type_norm_compress": TRIANGLE,
    "mask_type_alibi_compress": ALIBI_LINEAR,
    "mask_type_alibi_compress_sort": ALIBI_ROOT,
}


def _splitfuse(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
    *,
    reader: type[TokenMask | Triangle] = TokenMask,
) -> Checked:
    call = PagedCall(
        query,
        key_cache,
        value_cache,
        block_table,
        seq_len,
        context_lens,
        num_heads,
        num_kv_heads,
        scale_value,
        out,
    ).check()
    call.mask = reader(mask, query)
    return call.run, None


def _splitfuse_v2(*args: Any, mask_type: int | None = _SPLITFUSE_TRIANGLE, **out: Any) -> Checked:
    expect_choice("mask_type", mask_type, (_SPLITFUSE_TRIANGLE, None))
    return _splitfuse(*args, reader=Triangle, **out)


def _prefix_v2(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: Lengths,
    context_lens: Lengths,
    *,
    slopes: Tensor | None = None,
    kernel_type: int = 1,
    mask_type: int = TRIANGLE,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    out: Tensor,
) -> Checked:
    expect_choice("kernel_type", kernel_type, (1,))
    expect_choice("mask_type", mask_type, (TRIANGLE, ALIBI_LINEAR, ALIBI_ROOT))
    call = PagedCall(
        query,
        key_cache,
        value_cache,
        block_table,
        seq_len,
        context_lens,
        num_heads,
        num_kv_heads,
        scale_value,
        out,
    ).check_prefix()
    call.mask = compressed_mask(mask, slopes, query, num_heads, mask_type)
    return call.run, out


def _qlens(*args: Any) -> Checked:
    *tensors, kv_heads, heads, scale, out = args
    work, _ = _prefix_v2(*tensors, num_kv_heads=kv_heads, num_heads=heads, scale_value=scale, out=out)
    return work, None


def _prefix_encoder(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    block_tables: Tensor,
    seqlen: Sequence[int],
    kv_seqlen: Sequence[int],
    q_headnum: int,
    qk_scale: float,
    kv_headnum: int,
    *,
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
    mask_type: str | None = None,
    output: Tensor | None = None,
) -> Checked:
    kind = _ENCODER_MASKS[option("mask_type", mask_type, tuple(_ENCODER_MASKS))]
    output = torch.zeros_like(query) if output is None else output
    call = PagedCall(
        query, key, value, block_tables, seqlen, kv_seqlen, q_headnum, kv_headnum, qk_scale, output, _ENCODER
    ).check_prefix()
    if kind is None:
        call.mask = CAUSAL
    else:
        call.mask = compressed_mask(
            required("mask", mask, f"with {mask_type}"), slopes, query, q_headnum, kind
        )
    return call.run, output


def prefix_encoder_meta(*args: Any, **options: Any) -> Tensor | None:
    """The vendor's documented example has caches of `q_headnum` heads beside a smaller `kv_headnum`, and its
    meta takes that. So only the kernel refuses it."""
    key, heads, kv_heads = args[1], args[6], args[8]
    if kv_head_count(heads, kv_heads, _ENCODER) != heads and key.dim() == 4 and key.shape[2] == heads:
        args = (*args[:8], heads)
    return _prefix_encoder(*args, **options)[1]


splitfuse, splitfuse_meta = kernel_and_meta(_splitfuse)
splitfuse_v2, splitfuse_v2_meta = kernel_and_meta(_splitfuse_v2)
qlens, qlens_meta = kernel_and_meta(_qlens)
prefix_v2, prefix_v2_meta = kernel_and_meta(_prefix_v2)
prefix_encoder_out, prefix_encoder_out_meta = kernel_and_meta(_prefix_encoder)
prefix_encoder = prefix_encoder_out
