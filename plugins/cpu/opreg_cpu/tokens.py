"""Plans for the ops that treat each token alone: rotary embedding, cache writes and RMSNorm."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, get_num_threads

from opreg_core.maths.nz import fits_nz
from opreg_cpu.views import Allocator, Native, Plan, address, allocator, native, viewed, writable


def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, angles: Tensor, by_halves: bool
) -> Plan:
    tokens, width = positions.numel(), angles.shape[1]
    heads = (writable(viewed(one, tokens, -1, width)) for one in (query, key))
    rotate = native("rotary", viewed(positions, tokens), angles, *heads)
    if rotate is None:
        return None

    def run(positions: Tensor, query: Tensor, key: Tensor, _size: int, angles: Tensor, _halves: bool) -> Any:
        addresses = address(positions), address(angles), address(query), address(key)
        return None if rotate(get_num_threads(), by_halves, *addresses) else NotImplemented

    return run


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> Plan:
    # Where a shape fits both formats, a tag on the storage decides.
    if fits_nz(key_cache, key.shape[1] * key.shape[2]):
        return None
    return _store_both(key, value, key_cache, value_cache, slots)


def scatter_pa_kv_cache(*tensors: Tensor, cache_mode: str | None = "PA_NZ", **_refused: None) -> Plan:
    return _store_both(*tensors) if cache_mode in ("Norm", None) else None


def _store_both(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor) -> Plan:
    store = native("store_tokens", slots, key, writable(key_cache), value, writable(value_cache))
    if store is None:
        return None

    def run(
        key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, **_: Any
    ) -> Any:
        pairs = address(key), address(key_cache), address(value), address(value_cache)
        return None if store(get_num_threads(), 2, address(slots), *pairs) else NotImplemented

    return run


def reshape_and_cache_siso(key: Tensor, cache: Tensor, slots: Tensor) -> Plan:
    store = native("store_tokens", slots, key, writable(cache))
    if store is None:
        return None

    def run(key: Tensor, cache: Tensor, slots: Tensor) -> Any:
        stored = store(get_num_threads(), 1, address(slots), address(key), address(cache), None, None)
        return None if stored else NotImplemented

    return run


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Plan:
    # Adding this zero changes no number, not even the other zero.
    return _norm(x, gamma, epsilon, -0.0)


def gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Plan:
    return _norm(x, gamma, epsilon, 1.0)


def _norm(x: Tensor, gamma: Tensor, epsilon: float, gamma_offset: float) -> Plan:
    normalise, new_rows, new_rstd = _normaliser(x, x, gamma)
    if normalise is None:
        return None

    def run(x: Tensor, gamma: Tensor, *_: float) -> Any:
        y, rstd, rows = new_rows(), new_rstd(), address(x)
        addresses = rows, rows, address(gamma), y.data_ptr(), rstd.data_ptr(), None
        return (
            (y, rstd) if normalise(get_num_threads(), epsilon, gamma_offset, *addresses) else NotImplemented
        )

    return run


def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Plan:
    normalise, new_rows, new_rstd = _normaliser(x1, x2, gamma)
    if normalise is None or x2.shape != x1.shape or x2.dtype != x1.dtype:
        return None

    def run(x1: Tensor, x2: Tensor, gamma: Tensor, *_: float) -> Any:
        results = new_rows(), new_rstd(), new_rows()
        addresses = address(x1), address(x2), address(gamma), *map(Tensor.data_ptr, results)
        return results if normalise(get_num_threads(), epsilon, -0.0, *addresses) else NotImplemented

    return run


def _normaliser(x: Tensor, addend: Tensor, gamma: Tensor) -> tuple[Native | None, Allocator, Allocator]:
    """Rows may have two strides, as the heads in a slice of a fused projection do."""
    leading, width = x.shape[: -gamma.dim()], gamma.numel()
    rows = (viewed(one, -1, leading[-1] if leading else 1, width) for one in (x, addend))
    new_rstd = allocator(torch.float32, *leading, *[1] * gamma.dim())
    return native("rms_norm", *rows, viewed(gamma, width)), allocator(x.dtype, *x.shape), new_rstd
