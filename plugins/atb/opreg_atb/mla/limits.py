"""What Ascend hardware demands of the latent attention ops."""

from __future__ import annotations

from typing import Any

from opreg_ascend.limits import tagged_nz
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, on_host, typed
from opreg_core.dtypes import dtype_name


def _block_size(call: Any, cache: Any) -> int:
    return int(cache.shape[1 if _is_nd(call) else 2])


def _is_nd(call: Any) -> bool:
    return call.cache_mode in (None, "krope_ctkv")


def _is_int8(call: Any) -> bool:
    return bool(call.cache_mode == "int8_nzcache")


def _reads_mask(call: Any) -> bool:
    return call.mask_type not in (None, "undefined") and call.q_headnum != 128 and not _is_int8(call)


_INT8 = ("under 'int8_nzcache'", _is_int8)

DECODE = (
    typed("q_rope k_rope", *HALF),
    typed("block_tables", "int32"),
    tagged_nz("ctkv k_rope", lambda call: not _is_nd(call), inferred=True),
    typed("qk_descale pv_descale", "float32", when=_INT8),
    typed("mask", *HALF, when=("with a mask_type", _reads_mask)),
    Limit(
        "q_nope and q_rope must be 512 and 64 wide",
        lambda call: (call.q_nope.shape[-1], call.q_rope.shape[-1]) == (512, 64),
    ),
    Limit("q_headnum must be 8, 16, 32, 64 or 128", lambda call: call.q_headnum in (8, 16, 32, 64, 128)),
    Limit("the block size must be 128", lambda call: _block_size(call, call.ctkv) == 128),
    Limit("a batch must have at most 8192 sequences", lambda call: len(call.context_lens) <= 8192),
    Limit("qk_scale must be above 0 and at most 1", lambda call: 0 < call.qk_scale <= 1),
)
LSE = Limit(
    "lse is computed only under 'calc_type_ring'",
    lambda call: not call.return_lse or call.calc_type == "calc_type_ring",
    inferred=True,
)
INT8_LSE = Limit(
    "under 'int8_nzcache', lse must be given as a float32 tensor",
    lambda call: (
        not (call.return_lse and _is_int8(call))
        or (hasattr(call, "lse") and dtype_name(call.lse) == "float32")
    ),
    inferred=True,
)


def _ring_lengths(call: Any) -> list[tuple[int, int]]:
    return list(zip(*call.seqlen.expand(2, -1).tolist(), strict=True))


RING = (
    typed("q_nope q_rope k_nope k_rope value", *HALF),
    typed("seqlen", "int32"),
    on_host("seqlen", inferred=True),
    Limit(
        "q_nope, q_rope and value must be 128, 64 and 128 wide",
        lambda call: (call.q_nope.shape[-1], call.q_rope.shape[-1], call.value.shape[-1]) == (128, 64, 128),
    ),
    Limit("head_num must be at most 128", lambda call: call.head_num <= 128),
    Limit("a batch must have at least one key", lambda call: any(keys for _, keys in _ring_lengths(call))),
    Limit(
        "kernel_type must not be 'kernel_type_default'",
        lambda call: call.kernel_type != "kernel_type_default",
    ),
    Limit(
        "'mask_type_triu' needs a mask of shape [512, 512] or [B, 512, 512]",
        lambda call: call.mask_type != "mask_type_triu" or tuple(call.mask.shape[-2:]) == (512, 512),
    ),
    Limit(
        "each sequence must have a query, and either no keys or as many keys as queries or more",
        lambda call: all(queries and (keys == 0 or keys >= queries) for queries, keys in _ring_lengths(call)),
        inferred=True,
    ),
)


def _per_tensor(call: Any) -> bool:
    return bool(call.quant_mode == "per_tensor_quant_asymm")


def _int8_weights(call: Any) -> bool:
    return dtype_name(call.wdqkv) == dtype_name(call.wuq) == "int8"


def _packs_descales(call: Any) -> bool:
    return _per_tensor(call) and dtype_name(call.input) == "float16"


def _descales_fit(call: Any) -> bool:
    wanted = "int64" if _packs_descales(call) else "float32"
    return not _int8_weights(call) or dtype_name(call.descale0) == dtype_name(call.descale1) == wanted


def _blocks_fit(call: Any) -> bool:
    size = _block_size(call, call.kv_cache)
    return size == 128 or (_is_nd(call) and (size < 128 or size == 256))


def _hidden_size_fits(call: Any) -> bool:
    hidden = call.input.shape[-1]
    return bool(2048 <= hidden <= 8192 if _per_tensor(call) else hidden == 7168 and _int8_weights(call))


PREPROCESS = (
    typed("input gamma2 cos sin wuk", *HALF),
    typed("input gamma0 beta0 gamma1 beta1", *HALF, when=("with int8 weights", _int8_weights)),
    typed(
        "input quant_scale0 quant_scale1",
        *HALF,
        when=("with per-tensor quantisation", lambda call: _per_tensor(call) and _int8_weights(call)),
    ),
    typed("input ctkv_scale q_nope_scale", *HALF, when=_INT8),
    typed("slotmapping", "int32"),
    tagged_nz("kv_cache kv_cache_rope", lambda call: not _is_nd(call), inferred=True),
    Limit(
        "descales must be int64 for float16 input with 'per_tensor_quant_asymm', else float32", _descales_fit
    ),
    Limit("input must have 1 to 1024 tokens", lambda call: 1 <= call.input.shape[0] <= 1024),
    Limit("the block size must be at most 128, or 256; for NZ caches, 128", _blocks_fit),
    Limit(
        "the hidden size must be 7168 with int8 weights; or 2048 to 8192 with 'per_tensor_quant_asymm'",
        _hidden_size_fits,
    ),
    Limit("the only padding slot is -1", lambda call: min(call.slotmapping.tolist(), default=0) >= -1),
)
