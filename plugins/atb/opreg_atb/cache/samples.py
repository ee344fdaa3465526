"""Sample calls of the cache ops. They copy bits, so providers must agree exactly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_atb.declaring import in_nz
from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros
from opreg_core.maths import nz

_exact = partial(Sample, rtol=0, atol=0)
_BLOCKS, _BLOCK_SIZE, _HEADS = 4, 16, 2
_NZ_CACHES = in_nz("key_cache", "value_cache")
_SLOTS = [17, 3, -1, 63, 0]
_TABLE = [[2, 0, 3], [-1, -1, -1], [1, 3, 99]]


def _cache(draw: Draws, dtype: torch.dtype, size: int, *, is_nz: bool = False) -> Tensor:
    cache = draw.values(_BLOCKS, _BLOCK_SIZE, _HEADS, size, dtype=dtype)
    return nz.tile(cache.flatten(2), nz.strip_width(dtype)) if is_nz else cache


def reshape_and_cache() -> Iterator[Sample]:
    draw = Draws(0)
    for name, key_dtype, value_dtype, is_nz in (
        ("ND", torch.bfloat16, torch.bfloat16, False),
        ("NZ", torch.float16, torch.float16, True),
        ("NZ, int8 key", torch.int8, torch.float16, True),
        ("ND float32", torch.float32, torch.float32, False),
    ):
        key, value = (
            draw.values(5, _HEADS, 48, dtype=key_dtype),
            draw.values(5, _HEADS, 32, dtype=value_dtype),
        )
        caches = _cache(draw, key_dtype, 48, is_nz=is_nz), _cache(draw, value_dtype, 32, is_nz=is_nz)
        yield _exact((key, value, *caches, indices(_SLOTS)), name=name, formats=_NZ_CACHES if is_nz else {})


def reshape_and_cache_siso() -> Iterator[Sample]:
    draw = Draws(1)
    for name, dtype in (("float16", torch.float16), ("int8", torch.int8)):
        yield _exact(
            (draw.values(5, _HEADS, 32, dtype=dtype), _cache(draw, dtype, 32), indices(_SLOTS)), name=name
        )


def _nd_loads(draw: Draws) -> Iterator[tuple[str, tuple[Tensor, ...], dict[str, Any]]]:
    for name, dtype, lengths, options in (
        ("starts", torch.float16, [19, 0, 5], {"seq_starts": indices([16, 0, 21])}),
        ("offsets", torch.int8, [0, 19, 19, 24], {"seq_starts": indices([0, 0, 0]), "cumsum": True}),
        ("lengths alone", torch.bfloat16, [19, 0, 5], {}),
    ):
        yield (
            name,
            (_cache(draw, dtype, 32), _cache(draw, dtype, 16), indices(_TABLE), indices(lengths)),
            options,
        )


def paged_cache_load() -> Iterator[Sample]:
    for name, args, options in _nd_loads(Draws(2)):
        yield _exact(args, options, name=name)


def paged_cache_load_out() -> Iterator[Sample]:
    draw = Draws(3)
    for name, args, options in _nd_loads(draw):
        key, value = (zeros(26, *cache.shape[2:], dtype=cache.dtype) for cache in args[:2])
        yield _exact(args, {**options, "key": key, "value": value}, name=name)
    caches = _cache(draw, torch.int8, 32, is_nz=True), _cache(draw, torch.float16, 16, is_nz=True)
    results = {"key": zeros(24, 64, dtype=torch.int8), "value": zeros(24, 32, dtype=torch.float16)}
    yield _exact(
        (*caches, indices(_TABLE), indices([19, 0, 5])), results, name="NZ, int8 key", formats=_NZ_CACHES
    )
