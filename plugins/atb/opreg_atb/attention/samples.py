"""Sample calls of the attention ops. Results start out as sevens, which show the rows left unwritten."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_atb.declaring import in_nz
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices
from opreg_core.maths import nz

_F16, _BF16, _F32 = torch.float16, torch.bfloat16, torch.float32
_HEADS, _KV_HEADS, _SIZE, _SCALE = 4, 2, 32, 0.2
_COUNTS = {"num_heads": _HEADS, "num_kv_heads": _KV_HEADS, "scale_value": _SCALE}
_TOLERANCES = {_F16: 2**-7, _BF16: 2**-6, _F32: 1e-4}

_CACHES = ("key_cache", "value_cache")
_CACHES_AND_MASK = (*_CACHES, "mask")

_PACKED_LENGTHS = [19, 1, 7]
_DECODE_LENGTHS = [21, 0, 5, 40]
_CHUNKS, _CHUNK_CONTEXTS = [6, 1, 9], [23, 40, 9]
_NEW_TOKENS, _PREFIXED_LENGTHS = [5, 9], [133, 9]


def _sample(name: str, dtype: torch.dtype, *args: Any, tiled: Any = (), **kwargs: Any) -> Sample:
    label = f"{name}, {str(dtype).removeprefix('torch.')}"
    tolerance = _TOLERANCES[dtype]
    return Sample(args, kwargs, name=label, rtol=tolerance, atol=tolerance, formats=in_nz(*tiled))


def _sevens(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.full(shape, 7, dtype=dtype, device="cpu")


def _tiled(matrices: Tensor) -> Tensor:
    return nz.tile(matrices, 16, row_multiple=16)


def _distances(size: int) -> Tensor:
    positions = torch.arange(size, dtype=_F32, device="cpu")
    return positions[:, None] - positions


def _triangle(dtype: torch.dtype, size: int = 128) -> Tensor:
    hidden = 1 if dtype is _BF16 else -torch.inf
    return torch.full((size, size), hidden, dtype=dtype, device="cpu").triu_(1)


def _slopes() -> Tensor:
    return 0.25 ** torch.arange(1, _HEADS + 1, dtype=_F32, device="cpu")


def _whole_alibi(dtype: torch.dtype, size: int) -> Tensor:
    distances = _distances(size)
    return (-_slopes()[:, None, None] * distances).masked_fill(distances < 0, -torch.inf).to(dtype)


def _compressed_masks() -> Iterator[tuple[str, torch.dtype, int, Tensor, Tensor]]:
    """A name, a dtype, a mask type, a mask and slopes, for each form of ALiBi that has distances."""
    distances = _distances(256)
    table = distances.masked_fill(distances < 0, torch.inf)
    yield "linear ALiBi", _BF16, 4, table.to(_BF16), -_slopes()
    yield "square root ALiBi", _F16, 5, table.sqrt().to(_F16), -_slopes()
    yield "ALiBi strip", _BF16, 4, _whole_alibi(_BF16, 144)[..., :128].contiguous(), _slopes()


def _packed(dtype: torch.dtype, value_size: int = _SIZE, *, merged: bool = False) -> list[Tensor]:
    """Query, key, value and out, with one spare row."""
    draw, rows = Draws(0), sum(_PACKED_LENGTHS) + 1
    shapes = (_HEADS, _SIZE), (_KV_HEADS, _SIZE), (_KV_HEADS, value_size)
    tensors = [
        *(draw.values(rows, *shape, dtype=dtype) for shape in shapes),
        _sevens(dtype, rows, _HEADS, value_size),
    ]
    return [tensor.flatten(1).clone() for tensor in tensors] if merged else tensors


def _paged(
    dtype: torch.dtype,
    rows: int,
    lengths: Sequence[int],
    *,
    block_size: int = 16,
    kv_heads: int = _KV_HEADS,
    is_tiled: bool = False,
) -> list[Tensor]:
    """Query, both caches and a block table whose unused entries are -1."""
    draw = Draws(1)
    counts = [-(-length // block_size) for length in lengths]
    free = list(range(sum(counts) + 1))
    table = [[free.pop() if column < count else -1 for column in range(max(counts) + 1)] for count in counts]
    caches = [draw.values(sum(counts) + 1, block_size, kv_heads, _SIZE, dtype=dtype) for _ in range(2)]
    if is_tiled:
        caches = [_tiled(cache.flatten(2)) for cache in caches]
    return [draw.values(rows, _HEADS, _SIZE, dtype=dtype), *caches, indices(table)]


def flash_attention() -> Iterator[Sample]:
    for name, dtype, mask, tensors in (
        ("additive mask", _F16, _triangle(_F16, 20), _packed(_F16)),
        ("flags, 2-D, narrow values", _BF16, _triangle(_BF16, 20), _packed(_BF16, 16, merged=True)),
        ("a mask for each sequence", _F32, Draws(2).values(3, 20, 20, dtype=_F32), _packed(_F32)),
        ("tiled mask", _F16, _tiled(_triangle(_F16, 20)[None]), _packed(_F16)),
        ("bool mask", _F16, _triangle(_F16, 20).bool(), _packed(_F16)),
    ):
        *inputs, out = tensors
        args = *inputs, mask, indices(_PACKED_LENGTHS), _SCALE, _HEADS, _KV_HEADS, out
        yield _sample(name, dtype, *args, tiled=["mask"] * (mask.dim() == 4))


def unpad() -> Iterator[Sample]:
    for name, dtype, lengths in (
        ("equal lengths", _F16, _PACKED_LENGTHS),
        ("query and key lengths", _BF16, [[1, 1, 7], _PACKED_LENGTHS]),
    ):
        *inputs, out = _packed(dtype)
        yield _sample(name, dtype, *inputs, indices(lengths), _SCALE, _HEADS, _KV_HEADS, out)


def unpad_v2() -> Iterator[Sample]:
    for name, dtype, options in (("default", _BF16, {}), ("fast exponential", _F16, {"kernel_type": 2})):
        *inputs, out = _packed(dtype)
        yield _sample(
            name, dtype, *inputs, indices(_PACKED_LENGTHS), _SCALE, _HEADS, _KV_HEADS, **options, out=out
        )


def flash_attention_v2() -> Iterator[Sample]:
    distances = _distances(256)
    columns = (-distances[0]).expand(256, 256).masked_fill(distances < 0, -torch.inf)
    for name, dtype, mask_type, mask, slopes in (
        ("whole ALiBi", _F16, 2, _whole_alibi(_F16, 20), None),
        ("flags", _F16, 1, _triangle(_BF16, 20).to(_F16), None),
        *_compressed_masks(),
        ("left-aligned ALiBi", _F16, 6, columns.to(_F16), _slopes()),
    ):
        *inputs, out = _packed(dtype)
        options = {"mask": mask, "slopes": slopes, "kernel_type": 1, "mask_type": mask_type}
        yield _sample(name, dtype, *inputs, list(_PACKED_LENGTHS), **options, **_COUNTS, out=out)


def flash_attention_v3() -> Iterator[Sample]:
    for name, dtype, mask in (
        ("flags", _BF16, _triangle(_BF16)),
        ("finite mask", _F16, _triangle(_F16).clamp(min=-10000)),
        ("tiled mask", _F16, _tiled(_triangle(_F16)[None])),
        ("large mask", _F16, _triangle(_F16, 2048)),
    ):
        *inputs, out = _packed(dtype)
        args = *inputs, mask, indices(_PACKED_LENGTHS), _SCALE, _HEADS, _KV_HEADS
        yield _sample(name, dtype, *args, out=out, tiled=["mask"] * (mask.dim() == 4))


def paged_attention() -> Iterator[Sample]:
    for name, dtype, is_tiled in (("plain", _BF16, False), ("tiled", _F16, True), ("plain", _F32, False)):
        *inputs, table = _paged(dtype, 4, _DECODE_LENGTHS, is_tiled=is_tiled)
        out = _sevens(dtype, 4, _HEADS, _SIZE)
        args = *inputs, _KV_HEADS, _HEADS, _SCALE, table, indices(_DECODE_LENGTHS), out
        yield _sample(name, dtype, *args, tiled=_CACHES * is_tiled)


def paged_attention_v2() -> Iterator[Sample]:
    alibi = Draws(3).values(4, _HEADS, 1, 48, dtype=_F16)
    for name, dtype, is_tiled, options in (
        ("no mask", _BF16, False, {}),
        ("ALiBi", _F16, False, {"mask": alibi, "mask_type": 2}),
        ("shared ALiBi, tiled", _F16, True, {"mask": _tiled(alibi[0]), "mask_type": 2}),
    ):
        query, keys, values, table = _paged(dtype, 4, _DECODE_LENGTHS, is_tiled=is_tiled)
        keywords = {"value_cache": values, **options, **_COUNTS, "out": _sevens(dtype, 4, _HEADS, _SIZE)}
        yield _sample(
            name,
            dtype,
            query,
            keys,
            table,
            list(_DECODE_LENGTHS),
            tiled=_CACHES_AND_MASK * is_tiled,
            **keywords,
        )


workspace, workspace_v2 = paged_attention, paged_attention_v2


def paged_attention_mla() -> Iterator[Sample]:
    for dtype in (_F16, _BF16):
        query, cache, _, table = _paged(dtype, 4, _DECODE_LENGTHS, kv_heads=1)
        out = _sevens(dtype, 4, _HEADS, 16)
        yield _sample(
            "latent", dtype, query, cache, 1, _HEADS, _SCALE, table, indices(_DECODE_LENGTHS), 16, out
        )


def paged_attention_quant() -> Iterator[Sample]:
    draw = Draws(4)
    for name, dtype, quant_type in (
        ("int8 cache", _BF16, 1),
        ("int64 descales", _F16, 1),
        ("all int8", _BF16, 3),
    ):
        query, *caches, table = _paged(torch.int8, 4, _DECODE_LENGTHS)
        if quant_type == 3:
            descales = [
                draw.scales(_HEADS, around=2e-4, dtype=_F32),
                draw.scales(_HEADS, around=0.01, dtype=_F32),
            ]
        else:
            query = draw.values(*query.shape, dtype=dtype)
            descales = [draw.scales(_KV_HEADS * _SIZE, around=0.01, dtype=_F32) for _ in range(2)]
        if dtype is _F16:
            descales = [descale.view(torch.int32).long() for descale in descales]
        batch = _KV_HEADS, _HEADS, _SCALE, table, indices(_DECODE_LENGTHS)
        out = _sevens(dtype, 4, _HEADS, _SIZE)
        yield _sample(name, dtype, query, *caches, *batch, quant_type, 27, *descales, out)


def _chunked(dtype: torch.dtype, mask: Tensor, *, is_tiled: bool) -> list[Any]:
    inputs = _paged(dtype, sum(_CHUNKS), _CHUNK_CONTEXTS, is_tiled=is_tiled)
    out = _sevens(dtype, *inputs[0].shape)
    return [*inputs, indices(_CHUNK_CONTEXTS), mask, indices(_CHUNKS), _KV_HEADS, _HEADS, _SCALE, out]


def splitfuse() -> Iterator[Sample]:
    causal = _triangle(_F32, max(_CHUNK_CONTEXTS)).clamp(min=-10000)
    mask = torch.cat(
        [causal[total - new : total] for new, total in zip(_CHUNKS, _CHUNK_CONTEXTS, strict=True)]
    )
    yield _sample("plain", _BF16, *_chunked(_BF16, mask.to(_BF16), is_tiled=False))
    yield _sample(
        "tiled", _F16, *_chunked(_F16, _tiled(mask.to(_F16)[None]), is_tiled=True), tiled=_CACHES_AND_MASK
    )


def splitfuse_v2() -> Iterator[Sample]:
    for name, dtype, size, is_tiled in (("tiled", _F16, 2048, True), ("plain", _F32, 128, False)):
        *args, out = _chunked(dtype, _triangle(dtype, size), is_tiled=is_tiled)
        yield _sample(name, dtype, *args, out=out, tiled=_CACHES * is_tiled)


def _prefixed(dtype: torch.dtype, *, merged: bool = False) -> list[Tensor]:
    """Query, both caches, the block table and out."""
    query, keys, values, table = _paged(dtype, sum(_NEW_TOKENS), _PREFIXED_LENGTHS, block_size=128)
    if merged:
        query, keys, values = (tensor.flatten(-2).clone() for tensor in (query, keys, values))
    return [query, keys, values, table, _sevens(dtype, *query.shape)]


def qlens() -> Iterator[Sample]:
    for name, dtype, merged in (("additive mask", _F16, False), ("flags, merged heads", _BF16, True)):
        *inputs, out = _prefixed(dtype, merged=merged)
        lengths = indices(_NEW_TOKENS), indices(_PREFIXED_LENGTHS)
        yield _sample(name, dtype, *inputs, _triangle(dtype), *lengths, _KV_HEADS, _HEADS, _SCALE, out)


def prefix_v2() -> Iterator[Sample]:
    for name, dtype, mask_type, mask, slopes in (
        ("triangle", _F16, 3, _triangle(_F16), None),
        *_compressed_masks(),
    ):
        *inputs, out = _prefixed(dtype)
        keywords = {"slopes": slopes, "mask_type": mask_type, **_COUNTS, "out": out}
        yield _sample(name, dtype, *inputs, mask, list(_NEW_TOKENS), list(_PREFIXED_LENGTHS), **keywords)


def _encoder_calls(*, with_output: bool) -> Iterator[Sample]:
    words = {3: "mask_type_norm_compress", 4: "mask_type_alibi_compress", 5: "mask_type_alibi_compress_sort"}
    for name, dtype, mask_type, mask, slopes in (
        ("causal, merged heads", _F16, 0, None, None),
        ("triangle", _BF16, 3, _triangle(_BF16), None),
        *_compressed_masks(),
    ):
        *inputs, output = _prefixed(dtype, merged=mask is None)
        keywords: dict[str, Any] = {"output": output} if with_output else {}
        if mask is not None:
            keywords.update(mask=mask, slopes=slopes, mask_type=words[mask_type])
        lengths = list(_NEW_TOKENS), list(_PREFIXED_LENGTHS)
        yield _sample(name, dtype, *inputs, *lengths, _HEADS, _SCALE, _KV_HEADS, **keywords)


def prefix_encoder() -> Iterator[Sample]:
    return _encoder_calls(with_output=False)


def prefix_encoder_out() -> Iterator[Sample]:
    return _encoder_calls(with_output=True)
