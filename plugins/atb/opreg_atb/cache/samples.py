"""Sample calls of the cache ops. They copy bits, so providers must agree exactly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_atb.sampling import Draw, in_nz, int32, zeros
from opreg_core import Sample
from opreg_core.maths import nz

_exact = partial(Sample, rtol=0, atol=0)
_BLOCKS, _BLOCK_SIZE, _HEADS = 4, 16, 2
_NZ_CACHES = in_nz("key_cache", "value_cache")
_SLOTS = [17, 3, -1, 63, 0]
_TABLE = [[2, 0, 3], [-1, -1, -1], [1, 3, 99]]


def _cache(draw: Draw, dtype: torch.dtype, size: int, *, is_nz: bool = False) -> Tensor:
    cache = draw.values(dtype, _BLOCKS, _BLOCK_SIZE, _HEADS, size)
    return nz.tile(cache.flatten(2), nz.strip_width(dtype)) if is_nz else cache


def reshape_and_cache() -> Iterator[Sample]:
    draw = Draw(0)
    for name, key_dtype, value_dtype, is_nz in (
        ("ND", torch.bfloat16, torch.bfloat16, False),
        ("NZ", torch.float16, torch.float16, True),
        ("NZ, int8 key", torch.int8, torch.float16, True),
        ("ND float32", torch.float32, torch.float32, False),
    ):
        key, value = draw.values(key_dtype, 5, _HEADS, 48), draw.values(value_dtype, 5, _HEADS, 32)
        caches = _cache(draw, key_dtype, 48, is_nz=is_nz), _cache(draw, value_dtype, 32, is_nz=is_nz)
        yield _exact((key, value, *caches, int32(_SLOTS)), name=name, formats=_NZ_CACHES if is_nz else {})


def reshape_and_cache_siso() -> Iterator[Sample]:
    draw = Draw(1)
    for name, dtype in (("float16", torch.float16), ("int8", torch.int8)):
        yield _exact((draw.values(dtype, 5, _HEADS, 32), _cache(draw, dtype, 32), int32(_SLOTS)), name=name)


def _nd_loads(draw: Draw) -> Iterator[tuple[str, tuple[Tensor, ...], dict[str, Any]]]:
    for name, dtype, lengths, options in (
        ("starts", torch.float16, [19, 0, 5], {"seq_starts": int32([16, 0, 21])}),
        ("offsets", torch.int8, [0, 19, 19, 24], {"seq_starts": int32([0, 0, 0]), "cumsum": True}),
        ("lengths alone", torch.bfloat16, [19, 0, 5], {}),
    ):
        yield name, (_cache(draw, dtype, 32), _cache(draw, dtype, 16), int32(_TABLE), int32(lengths)), options


def paged_cache_load() -> Iterator[Sample]:
    for name, args, options in _nd_loads(Draw(2)):
        yield _exact(args, options, name=name)


def paged_cache_load_out() -> Iterator[Sample]:
    draw = Draw(3)
    for name, args, options in _nd_loads(draw):
        key, value = (zeros(cache.dtype, 26, *cache.shape[2:]) for cache in args[:2])
        yield _exact(args, {**options, "key": key, "value": value}, name=name)
    caches = _cache(draw, torch.int8, 32, is_nz=True), _cache(draw, torch.float16, 16, is_nz=True)
    results = {"key": zeros(torch.int8, 24, 64), "value": zeros(torch.float16, 24, 32)}
    yield _exact(
        (*caches, int32(_TABLE), int32([19, 0, 5])), results, name="NZ, int8 key", formats=_NZ_CACHES
    )
