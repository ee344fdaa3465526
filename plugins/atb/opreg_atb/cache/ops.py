"""Declares the ops that write and read paged caches."""

from __future__ import annotations

from typing import Any

from opreg_ascend import formats
from opreg_ascend.chips import INFERENCE
from opreg_ascend.limits import tagged_nz
from opreg_atb.declaring import atb_family
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, contiguous, typed
from opreg_core.dtypes import dtype_name

family = atb_family("cache")


def _stores_nd(call: Any) -> bool:
    shapes_fit = (
        call.key_cache.shape[2:] == call.key.shape[1:] and call.value_cache.shape[2:] == call.value.shape[1:]
    )
    return shapes_fit and not formats.is_nz(call.key_cache)


def _loads_nd(call: Any) -> bool:
    return not hasattr(call, "key") or call.key.dim() != 2


def _layout_limits(is_nd: Any) -> list[Limit]:
    is_nz = ("with NZ caches", lambda call: not is_nd(call))
    return [
        tagged_nz("key_cache value_cache", is_nz[1]),
        typed("key_cache value_cache", *HALF, "int8", when=("with ND caches", is_nd)),
        typed("key_cache", *HALF, "int8", when=is_nz),
        typed("value_cache", *HALF, when=is_nz),
        Limit(
            "NZ caches must have a block size that is a multiple of 16",
            lambda call: call.key_cache.shape[2] % 16 == 0 or is_nd(call),
        ),
    ]


def _fills_strips(cache: Any) -> bool:
    return bool(cache.shape[2] * cache.shape[3] % (32 if dtype_name(cache) == "int8" else 16) == 0)


_SLOTS = """slot_indices: int32 or int64 [T]. Slot s is row s % block_size of block s // block_size. A negative
        slot is padding, and its token is not stored. Which token wins a repeated slot is undefined."""

family.op(
    "_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    "Tensor slot_indices) -> ()",
    ".store:reshape_and_cache",
    doc=f"""Store each token's key and value, bit for bit, in its slot of two paged caches.

    key, value: [T, H, Dk] and [T, H, Dv].
    key_cache, value_cache: in the dtypes of key and value. Both are ND, [blocks, block_size, H, D], or
        both are NZ, [blocks, H*D/C0, block_size, C0], where C0 is 16 (32 for int8). Only the named
        slots are written.
    {_SLOTS}

    Trap: when H equals block_size and D equals C0, the shapes fit both layouts. Such caches are taken
    as ND unless key_cache was cast to FRACTAL_NZ on an NPU.
    """,
    limits=[
        *_layout_limits(_stores_nd),
        typed("slot_indices", "int32"),
        contiguous("key_cache value_cache"),
        Limit(
            "the caches must be float16 and NZ",
            lambda call: not _stores_nd(call) and dtype_name(call.key) == dtype_name(call.value) == "float16",
            on=INFERENCE,
        ),
    ],
)

family.op(
    "_npu_reshape_and_cache_siso(Tensor key, Tensor(a!) key_cache, Tensor slot_indices) -> ()",
    ".store:reshape_and_cache_siso",
    doc=f"""Store each token's key, bit for bit, in its slot of one paged cache.

    key: [T, H, D].
    key_cache: [blocks, block_size, H, D], in key's dtype. Only the named slots are written.
    {_SLOTS}
    """,
    limits=[typed("key key_cache", *HALF, "int8"), typed("slot_indices", "int32"), contiguous("key_cache")],
)

_LOAD_ARGUMENTS = (
    "Tensor key_cache, Tensor value_cache, Tensor block_table, Tensor context_lens, *, "
    "Tensor? seq_starts=None, bool cumsum=False"
)
_LOAD_DOC = """Gather whole sequences from two paged caches into packed tensors, bit for bit.

    key_cache, value_cache: ND, [blocks, block_size, H, D]; or NZ, [blocks, H*D/C0, block_size, C0],
        where C0 is 16 (32 for int8).
    block_table: int32 or int64 [B, max_blocks]. Entries that no token uses may hold anything.
    context_lens: [B] lengths, which add up to N. With cumsum, [B + 1] row offsets that end at N.
    seq_starts: [B], the token at which each sequence starts in its table row; 0 by default.
    key, value: optional tensors to write into. Their other rows keep their contents.

    Returns key and value in the caches' dtypes: [N, H, D] from ND caches, [N, H*D] from NZ ones.

    Traps:
    - A start is rounded down to a multiple of block_size.
    - NZ caches need key and value to be given, and 2-D: that is how the layout is told.
    - N depends on tensor values. Under torch.compile, pass key and value to avoid a data-dependent size.
    """
_LOAD_LIMITS = [
    *_layout_limits(_loads_nd),
    typed("block_table context_lens seq_starts", "int32"),
    Limit(
        "a token of an ND cache must fill a multiple of 32 bytes",
        lambda call: (
            not _loads_nd(call) or (_fills_strips(call.key_cache) and _fills_strips(call.value_cache))
        ),
    ),
    Limit(
        "NZ caches take neither seq_starts nor cumsum",
        lambda call: _loads_nd(call) or (call.seq_starts is None and not call.cumsum),
    ),
    Limit(
        "ND caches need seq_starts",
        lambda call: not _loads_nd(call) or call.seq_starts is not None,
        inferred=True,
    ),
]

family.op(
    f"npu_paged_cache_load({_LOAD_ARGUMENTS}) -> (Tensor, Tensor)",
    ".load:paged_cache_load",
    doc=_LOAD_DOC,
    limits=_LOAD_LIMITS,
    vendor_module="torch_npu.atb",
)
family.op(
    f"npu_paged_cache_load.out({_LOAD_ARGUMENTS}, Tensor(a!) key, Tensor(b!) value) -> (Tensor(a!), Tensor(b!))",
    ".load:paged_cache_load_out",
    doc=_LOAD_DOC,
    limits=[*_LOAD_LIMITS, contiguous("key value", inferred=True)],
    vendor_module="torch_npu.atb",
)
