"""What Ascend demands of the attention ops. This module imports no torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from opreg_ascend.chips import A2, ASCEND_950, INFERENCE
from opreg_ascend.limits import tagged_nz
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, contiguous, on_host, typed
from opreg_core.dtypes import dtype_name

_ONLY_A2 = Limit("the chip must be an Ascend 910B or A3", unless_on=A2)
_ONLY_310P = Limit("the chip must be an Ascend 310P", unless_on=INFERENCE)
_HALVES = typed("query", *HALF)
_FLOAT16_ON_310P = replace(typed("query", "float16"), on=INFERENCE)


def _listed(lengths: Any) -> list[Any]:
    return list(lengths.tolist() if hasattr(lengths, "tolist") else lengths)


def _mask_shape(*shapes: list[int], **where: Any) -> Limit:
    def holds(call: Any) -> bool:
        return any(_squeezed(call.mask.shape) == _squeezed(shape) for shape in shapes)

    return Limit(f"mask must be {' or '.join(map(str, shapes))}", holds, **where)


def _squeezed(shape: Any) -> list[int]:
    return [size for size in shape if size != 1]


class _Sizes(NamedTuple):
    """The head sizes of keys and of values, and the tokens in a block."""

    key: int
    value: int
    block: int = 0


def _sized(sizes: Callable[[Any], _Sizes]) -> Callable[..., Limit]:
    def limit(text: str, holds: Callable[[_Sizes], bool], **where: Any) -> Limit:
        return Limit(text, lambda call: holds(sizes(call)), **where)

    return limit


def _is_tiled(call: Any) -> bool:
    return tuple(call.key_cache.shape[2:]) != (call.num_kv_heads or call.num_heads, call.query.shape[-1])


def _paged_sizes(call: Any) -> _Sizes:
    return _Sizes(call.query.shape[-1], call.out.shape[-1], call.key_cache.shape[2 if _is_tiled(call) else 1])


def _packed_sizes(call: Any) -> _Sizes:
    merged = max(call.num_heads, 1) if call.query.dim() == 2 else 1
    return _Sizes(call.query.shape[-1] // merged, call.out.shape[-1] // merged)


_paged, _packed = _sized(_paged_sizes), _sized(_packed_sizes)

_SAME_UP_TO_256 = "keys and values must have one head size, at most 256"
_WHOLE_STRIPS = "the head size must be a multiple of 16"
_ONE_SIZE = _paged(_SAME_UP_TO_256, lambda sizes: sizes.key == sizes.value <= 256)
_BLOCK_FITS = _paged("head size times block size must be at most 16384", lambda s: s.key * s.block <= 16384)
_WHOLE_BLOCKS = _paged("the block size must be a multiple of 16", lambda sizes: sizes.block % 16 == 0)
_UP_TO_576 = _paged("head sizes must be at most 576", lambda s: max(s.key, s.value) <= 576, on=A2)
_NARROW_BLOCK_FITS = _paged(
    "with one head size below 256, head size times block size must be at most 16384",
    lambda sizes: not sizes.key == sizes.value < 256 or sizes.key * sizes.block <= 16384,
    on=A2,
)
_WIDE_TEXT = "with a head size above 256, the block size must be at most 128"


def _wide_block_fits(sizes: _Sizes) -> bool:
    return max(sizes.key, sizes.value) <= 256 or sizes.block <= 128


def _latent_block_fits(call: Any) -> bool:
    sizes = _paged_sizes(call)
    return _wide_block_fits(sizes) or (sizes == (576, 512, 256) and call.num_heads in (16, 32))


_PAGED = (typed("block_table", "int32"), contiguous("out"))
_CONTEXT_LENS = (typed("context_lens", "int32"), on_host("context_lens", inferred=True, unless_on=INFERENCE))
_SEQ_LEN = (typed("seq_len", "int32"), on_host("seq_len", inferred=True))
_UNTILED_MASK = Limit("mask must not be tiled", lambda call: call.mask.dim() != 4, on=A2, inferred=True)
_EITHER_LAYOUT = (
    *_PAGED,
    _HALVES,
    _FLOAT16_ON_310P,
    Limit("the caches must be tiled", _is_tiled, on=INFERENCE, inferred=True),
    tagged_nz("key_cache value_cache", _is_tiled, on=INFERENCE, inferred=True),
    Limit("the caches must not be tiled", lambda call: not _is_tiled(call), on=A2, inferred=True),
)

PAGED_ATTENTION_V2 = (
    *_EITHER_LAYOUT,
    replace(_WHOLE_BLOCKS, on=A2),
    _UP_TO_576,
    _paged(_WIDE_TEXT, _wide_block_fits, on=A2),
    _NARROW_BLOCK_FITS,
    replace(_ONE_SIZE, on=INFERENCE),
    _paged(_WHOLE_STRIPS, lambda sizes: sizes.key % 16 == 0, on=INFERENCE),
    replace(_BLOCK_FITS, on=INFERENCE),
)
PAGED_ATTENTION = (*PAGED_ATTENTION_V2, *_CONTEXT_LENS)

PAGED_ATTENTION_MLA = (
    _ONLY_A2,
    *_PAGED,
    *_CONTEXT_LENS,
    _HALVES,
    _WHOLE_BLOCKS,
    _UP_TO_576,
    Limit(f"{_WIDE_TEXT}, or 256 for sizes 576 and 512 with 16 or 32 heads", _latent_block_fits),
    _NARROW_BLOCK_FITS,
    Limit("there must be at most 8192 sequences", lambda call: len(call.context_lens) <= 8192),
)

PAGED_ATTENTION_QUANT = (
    _ONLY_A2,
    *_PAGED,
    *_CONTEXT_LENS,
    typed("out", *HALF),
    _WHOLE_BLOCKS,
    _ONE_SIZE,
    _BLOCK_FITS,
    Limit(
        "int64 descales need a float16 query",
        lambda call: (
            dtype_name(call.query) == "float16"
            or "int64" not in map(dtype_name, (call.k_descale, call.v_descale))
        ),
    ),
)

SPLITFUSE = (
    *_EITHER_LAYOUT,
    *_CONTEXT_LENS,
    *_SEQ_LEN,
    _ONE_SIZE,
    _WHOLE_BLOCKS,
    _paged("the block size must be at most 128", lambda sizes: sizes.block <= 128),
    _BLOCK_FITS,
    Limit("num_heads must be at most 256", lambda call: call.num_heads <= 256),
    Limit(
        "num_heads times the head size must be at most 16384",
        lambda call: call.num_heads * call.query.shape[-1] <= 16384,
    ),
    Limit("there must be at most 2000 sequences", lambda call: len(call.seq_len) <= 2000),
    Limit("every sequence must have a query", lambda call: 0 not in _listed(call.seq_len), on=INFERENCE),
)
SPLITFUSE_V2 = (_ONLY_310P, *SPLITFUSE, _mask_shape([2048, 2048], [1, 128, 2048, 16]))


def _prefix(
    cache: str, table: str, queries: str, keys: str, heads: str, has_triangle: Callable[[Any], bool]
) -> tuple[Limit, ...]:
    """The arguments are this op's names for those things."""

    def head_size_fits(call: Any) -> bool:
        size = call.query.shape[-1] // (max(getattr(call, heads), 1) if call.query.dim() == 2 else 1)
        return bool(size <= 128 and size % 16 == 0)

    def prefixes_are_whole(call: Any) -> bool:
        pairs = zip(_listed(getattr(call, queries)), _listed(getattr(call, keys)), strict=False)
        return all((total - new) % 128 == 0 for new, total in pairs if total)

    return (
        _ONLY_A2,
        _HALVES,
        typed(table, "int32"),
        Limit("the block size must be 128", lambda call: getattr(call, cache).shape[1] == 128),
        Limit("the head size must be a multiple of 16, at most 128", head_size_fits),
        Limit(f"each cached prefix, {keys} - {queries}, must be a multiple of 128", prefixes_are_whole),
        Limit(
            f"{table} must have exactly one row for each sequence",
            lambda call: len(getattr(call, table)) == len(getattr(call, keys)),
        ),
        Limit(
            "a triangle mask must be [128, 128]",
            lambda call: (
                not has_triangle(call) or call.mask is None or _squeezed(call.mask.shape) == [128, 128]
            ),
        ),
    )


_PREFIX_NAMES = ("key_cache", "block_table", "seq_len", "context_lens", "num_heads")
QLENS = (*_prefix(*_PREFIX_NAMES, lambda call: True), contiguous("out"), *_SEQ_LEN, *_CONTEXT_LENS)
PREFIX_V2 = (*_prefix(*_PREFIX_NAMES, lambda call: call.mask_type == 3), contiguous("out"))
PREFIX_ENCODER = _prefix(
    "key",
    "block_tables",
    "seqlen",
    "kv_seqlen",
    "q_headnum",
    lambda call: call.mask_type == "mask_type_norm_compress",
)
PREFIX_ENCODER_OUT = (*PREFIX_ENCODER, contiguous("output"))


def _length_pairs(call: Any) -> list[tuple[int, int]]:
    """Query and key counts, where they are given apart."""
    return list(zip(*call.seq_len.tolist(), strict=True)) if call.seq_len.dim() == 2 else []


_PACKED = (
    _HALVES,
    _FLOAT16_ON_310P,
    contiguous("out"),
    _packed("head sizes must be at most 576", lambda sizes: max(sizes.key, sizes.value) <= 576, on=A2),
    _packed(_SAME_UP_TO_256, lambda sizes: sizes.key == sizes.value <= 256, on=INFERENCE),
    _packed(_WHOLE_STRIPS, lambda sizes: sizes.key % 16 == 0, on=INFERENCE),
)
_AT_MOST_2000 = "there must be at most 2000 sequences"
_FAST_EXPONENTIAL = Limit(
    "kernel_type 2 needs a 310P", lambda call: call.kernel_type != 2, unless_on=INFERENCE
)

UNPAD = (
    *_PACKED,
    *_SEQ_LEN,
    Limit(_AT_MOST_2000, lambda call: call.seq_len.shape[-1] <= 2000, on=INFERENCE),
    Limit(
        "each sequence must have one query, or as many as keys",
        lambda call: all(queries in (1, keys) for queries, keys in _length_pairs(call)),
        unless_on=INFERENCE,
    ),
    Limit(
        "each sequence must have as many queries as keys",
        lambda call: all(queries == keys for queries, keys in _length_pairs(call)),
        on=INFERENCE,
    ),
)
UNPAD_V2 = (*UNPAD, _FAST_EXPONENTIAL)

FLASH_ATTENTION = (
    *UNPAD,
    _UNTILED_MASK,
    Limit(
        "mask must have query's dtype", lambda call: call.mask.dtype == call.query.dtype, on=(*A2, *INFERENCE)
    ),
    replace(typed("mask", "bool", "int8", "uint8"), on=ASCEND_950, inferred=True),
)

FLASH_ATTENTION_V3 = (
    *UNPAD,
    _mask_shape([128, 128], on=A2),
    _mask_shape([2048, 2048], on=ASCEND_950),
    _mask_shape([1, 128, 2048, 16], [1, 8, 128, 16], on=INFERENCE),
)

FLASH_ATTENTION_V2 = (
    *_PACKED,
    replace(_UNTILED_MASK, holds=lambda call: call.mask_type != 1 or call.mask.dim() != 4),
    Limit(_AT_MOST_2000, lambda call: len(call.seq_len) <= 2000, on=INFERENCE),
    Limit(
        "mask types 4 to 6 need head sizes of at most 128",
        lambda call: call.mask_type < 4 or max(_packed_sizes(call)) <= 128,
    ),
    Limit(
        "mask types 4 to 6 need kernel_type 1 in float16",
        lambda call: call.mask_type < 4 or call.kernel_type == 1 or dtype_name(call.query) != "float16",
        on=A2,
    ),
    Limit("mask_type 6 needs an Ascend 910B or A3", lambda call: call.mask_type != 6, unless_on=A2),
    Limit(
        "kernel_type 1 needs every length above 0",
        lambda call: call.kernel_type != 1 or 0 not in call.seq_len,
    ),
    _FAST_EXPONENTIAL,
    Limit("kernel_type 2 needs mask_type 1", lambda call: call.kernel_type != 2 or call.mask_type == 1),
)
