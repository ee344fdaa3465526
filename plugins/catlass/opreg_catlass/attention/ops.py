"""Paged attention: latent (MLA), causal, densely masked, MX FP8, and chunked prefill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opreg_catlass.declaring import CatlassFamily
from opreg_core import Limit
from opreg_core.authoring.limits import typed
from opreg_core.dtypes import dtype_name

family = CatlassFamily("attention")

_LENGTHS = "Tensor actual_seq_lengths, Tensor actual_seq_lengths_kv"
_TENSORS = f"Tensor query, Tensor key, Tensor value, {_LENGTHS}, Tensor atten_mask, Tensor block_table"
_HEADS = "int num_heads=0, int num_key_value_heads=0"
_OPTIONS = f'str input_layout="TND", {_HEADS}, int sparse_mode=0'

_BATCH = """Sequence b owns the next actual_seq_lengths[b] query rows and actual_seq_lengths_kv[b] keys.
Its key j is slot j % S of page block_table[b, j // S]. num_heads and num_key_value_heads must be given,
as H and Hkv. Rows without keys, or after the last sequence, are zero."""
_SHAPES = "query is (T, H, D), and so is the result; key and value are pages, (P, S, Hkv, D)."
_DENSE_MASK = """With sparse_mode=1 atten_mask is (T, max Lk), and a 1 hides that key from that query row;
nothing is implied to be causal. With sparse_mode=0 it is ignored."""


def _key_lengths(call: Any) -> Any:
    return call.actual_seq_lengths_kv.tolist()


def _longest(call: Any) -> Any:
    return max(_key_lengths(call), default=0)


def _paging(page_size: Callable[[Any], Any]) -> tuple[Limit, ...]:
    return (
        typed("block_table", "int32"),
        Limit(
            "block_table has exactly as many columns as the longest sequence has pages",
            lambda call: 0 <= call.block_table.shape[1] * page_size(call) - _longest(call) < page_size(call),
        ),
        Limit("every sequence has keys", lambda call: 0 not in _key_lengths(call), inferred=True),
    )


def _halves(query: str) -> Limit:
    return typed(query, "float16", "bfloat16")


def _pages_of_128(cache: str) -> tuple[Limit, ...]:
    def slots(call: Any) -> Any:
        return getattr(call, cache).shape[1]

    return Limit("a page holds 128 tokens", lambda call: slots(call) == 128), *_paging(slots)


def _triangle(size: int, dtype: str, always: bool = False) -> tuple[Limit, ...]:
    """The device takes causality from a constant mask. An empty `dtype` stands for the query's."""

    def unread(call: Any) -> bool:
        return not always and call.sparse_mode != 1

    def fits(call: Any) -> Any:
        mask = call.atten_mask
        return mask.shape == (size, size) and dtype_name(mask) == (dtype or dtype_name(call.query))

    def filled(mask: Any) -> Any:
        return mask.equal(mask.new_ones(mask.shape).triu_(1))

    when = "" if always else "with sparse_mode=1, "
    return (
        Limit(
            f"{when}atten_mask is ({size}, {size}), in {dtype or 'the dtype of query'}",
            lambda call: unread(call) or fits(call),
        ),
        Limit(
            f"{when}atten_mask has ones above its diagonal and zeros elsewhere",
            lambda call: unread(call) or not fits(call) or filled(call.atten_mask),
            inferred=True,
        ),
    )


def _same_on_every_page(scales: Any, pages: int) -> Any:
    if pages < 2:
        return True
    by_page = scales.reshape(pages, -1).float()
    return (by_page == by_page[0]).all()


_INT64_LENGTHS = tuple(typed(name, "int64") for name in ("actual_seq_lengths", "actual_seq_lengths_kv"))
_WIDTH_128 = Limit("D is 128", lambda call: call.query.shape[2] == 128, inferred=True)
_UNIFORM = (
    *_INT64_LENGTHS,
    *_pages_of_128("key"),
    Limit("all query lengths are equal", lambda call: len(set(call.actual_seq_lengths.tolist())) <= 1),
    Limit("all key lengths are equal", lambda call: len(set(_key_lengths(call))) <= 1),
    Limit(
        "with sparse_mode=1, atten_mask has exactly as many columns as a sequence has keys",
        lambda call: call.sparse_mode != 1 or call.atten_mask.shape[-1] == _longest(call),
        inferred=True,
    ),
)


def _causal(name: str, how: str) -> None:
    family.add(
        name,
        f"{_TENSORS}, {_OPTIONS}",
        doc=f"""Attend to paged keys and values, causally or not{how}.

{_SHAPES}
{_BATCH}
With sparse_mode=1 query i sees the keys j <= i + Lk - Lq. Only Ascend reads atten_mask, which must then be
(1024, 1024) in the query's dtype, with ones above the diagonal.""",
        kernel="causal",
        limits=(_halves("query"), *_INT64_LENGTHS, *_pages_of_128("key"), _WIDTH_128, *_triangle(1024, "")),
        on_npu="causal_on_npu",
    )


family.add(
    "mla",
    "Tensor query_nope, Tensor query_rope, Tensor key_cache, Tensor key_rope_cache, "
    f"{_LENGTHS}, Tensor block_table, {_HEADS}, int sparse_mode=0",
    doc=f"""Multi-head latent attention over a paged cache, whose keys are its values too.

The queries are (T, H, D) and (T, H, R), and the caches (P, S, Hkv, D) and (P, S, Hkv, R). A score is the
sum of both parts' products over sqrt(D + R). The result is (T, H, D).
{_BATCH}
As in the vendor's kernel, nothing is ever masked, even with sparse_mode=1.""",
    kernel="mla",
    limits=(
        _halves("query_nope"),
        *_pages_of_128("key_cache"),
        Limit(
            "a sequence has at most 4 queries",
            lambda call: max(call.actual_seq_lengths.tolist(), default=0) <= 4,
        ),
        Limit(
            "the key lengths add up to at most the cache's P * S slots",
            lambda call: sum(_key_lengths(call)) <= call.key_cache.shape[:2].numel(),
        ),
        Limit(
            "Hkv is 1, D is 512 and R is 64",
            lambda call: (*call.key_cache.shape[2:], call.key_rope_cache.shape[3]) == (1, 512, 64),
            inferred=True,
        ),
    ),
    on_npu="mla_on_npu",
)
_causal("flash_attention_infer", "")
_causal("flash_attention_infer_tla", " (on Ascend: with TLA layouts)")
family.add(
    "ascend950_flash_attention_infer",
    f"{_TENSORS}, {_OPTIONS}",
    doc=f"""Attend to paged keys and values, under any mask.

{_SHAPES}
{_BATCH}
{_DENSE_MASK} The mask is cast to uint8, so an additive one does not work.""",
    kernel="masked",
    limits=(_halves("query"), *_UNIFORM, _WIDTH_128),
    wrapper="masked_wrapper",
    on_npu="masked_on_npu",
)
family.add(
    "ascend950_fp8_mx_flash_attention_infer",
    f"{_TENSORS}, Tensor q_scale, Tensor k_scale, Tensor v_scale, Tensor? p_scale=None, {_OPTIONS}",
    doc=f"""Attend to paged MX FP8 keys and values, under any mask.

{_SHAPES}
All three are float8_e4m3fn and the result is float16. S and D are multiples of 64. The e8m0 scales are read
flat: q_scale as (T, H, D/32), k_scale as (P, S, Hkv, D/32), and v_scale, whose blocks run along tokens,
as (P, S/64, Hkv, D, 2). The probabilities, times p_scale (one float32, by default 1), are rounded to FP8
within a running softmax over tiles of 128 keys.
{_BATCH}
{_DENSE_MASK}""",
    kernel=".mx:attention",
    samples="mx",
    limits=(
        *_UNIFORM,
        Limit("the key length is a multiple of 64", lambda call: _longest(call) % 64 == 0),
        Limit("D is 64 or 128", lambda call: call.query.shape[2] in (64, 128)),
        Limit(
            "p_scale is at most 448",
            lambda call: call.p_scale is None or call.p_scale.item() <= 448,
            inferred=True,
        ),
        Limit(
            "every page has the k_scale and v_scale of page 0, the only ones that the kernel reads",
            lambda call: all(_same_on_every_page(s, len(call.key)) for s in (call.k_scale, call.v_scale)),
            inferred=True,
        ),
    ),
    on_npu=".mx:on_npu",
)
family.add(
    "ascend950_flash_attention_chunk_prefill",
    f'{_TENSORS}, str input_layout="TND", {_HEADS}, int block_size=128, int num_blocks=2048, '
    'str cache_layout="nd", int sparse_mode=1',
    doc="""Attend causally from a chunk of each sequence to its paged keys and values.

query is (T, H, D). Heads come before slots: key is (P, Hkv, block_size, D) and value (P, Hkv, block_size, Dv).
With any cache_layout but "nd" their memory is in the NZ layout. actual_seq_lengths holds running totals
after a leading 0, and actual_seq_lengths_kv each sequence's length. num_heads and num_key_value_heads must
be given, as H and Hkv. Query i sees the keys j <= i + Lk - Lq, whatever sparse_mode says.
The result has shape (T, H, D) even if Dv < D: the (T, H, Dv) values then fill its first elements, and the
rest are zero. Only Ascend reads num_blocks, which must be P, and atten_mask, which must be int8
(2048, 2048) with ones above the diagonal.""",
    kernel="prefill",
    limits=(
        _halves("query"),
        *_INT64_LENGTHS,
        *_paging(lambda call: call.block_size),
        *_triangle(2048, "int8", always=True),
        Limit("block_size is 128, 256, 512 or 1024", lambda call: call.block_size in (128, 256, 512, 1024)),
        Limit("D is 64, 128 or 192", lambda call: call.query.shape[2] in (64, 128, 192)),
        Limit("Dv is 64 or 128", lambda call: call.value.shape[3] in (64, 128)),
        Limit("num_blocks is P, the number of pages", lambda call: call.num_blocks == len(call.key)),
    ),
    on_npu="prefill_on_npu",
)
