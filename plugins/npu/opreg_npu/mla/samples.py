"""Sample calls of the MLA prolog."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros

_BF16, _INT8 = torch.bfloat16, torch.int8
_TOKENS, _HEADS, _HEAD_SIZE, _LATENT, _ROPE = 3, 1, 128, 512, 64
_TOLERANCES: dict[str, Any] = {"rtol": 0.02, "atol": 0.05}
_QUANTISED_TOLERANCES: dict[str, Any] = {"rtol": 0.02, "atol": 1}


def _inputs(hidden: int, rank: int, weight_mode: int) -> tuple[list[Tensor], dict[str, Any]]:
    """The arguments up to the tables, and the scales of those that are int8."""
    draws, scales = Draws(), {}

    def operand(name: str, rows: int, columns: int, quantised: bool) -> Tensor:
        spread = 1 if name == "x" else rows**-0.5
        if not quantised:
            return draws.normal(rows, columns, dtype=_BF16, scale=spread)
        shape = (rows, 1) if name == "x" else (1, columns)
        scales[f"dequant_scale_{name}"] = draws.scales(*shape, around=spread / 74)
        return draws.integers(rows, columns)

    return [
        operand("x", _TOKENS, hidden, weight_mode == 2),
        operand("w_dq", hidden, rank, weight_mode == 2),
        operand("w_uq_qr", rank, _HEADS * (_HEAD_SIZE + _ROPE), weight_mode > 0),
        draws.normal(_HEADS, _HEAD_SIZE, _LATENT, dtype=_BF16, scale=0.1),
        operand("w_dkv_kr", hidden, _LATENT + _ROPE, weight_mode == 2),
        *(draws.scales(width, around=1, dtype=_BF16) for width in (rank, _LATENT)),
        *(draws.uniform(_TOKENS, _ROPE, low=-1, high=1, dtype=_BF16) for _ in range(2)),
    ], scales


def _caches(
    kv_dtype: torch.dtype = _BF16, kr_dtype: torch.dtype = _BF16, width: int = _LATENT
) -> list[Tensor]:
    return [zeros(2, 16, 1, width, dtype=kv_dtype), zeros(2, 16, 1, _ROPE, dtype=kr_dtype)]


def _slots() -> Tensor:
    return indices([18, -1, 5], torch.int64)


def prolog_v2() -> Iterator[Sample]:
    inputs, scales = _inputs(64, 32, 0)
    yield Sample((*inputs, _slots(), *_caches()), name="bfloat16", **_TOLERANCES)
    # These are the only sizes that an NPU takes.
    inputs, scales = _inputs(7168, 1536, 2)
    scales |= {"quant_scale_ckv": zeros(1, _LATENT, dtype=torch.float32) + 20, "cache_mode": "PA_NZ"}
    yield Sample((*inputs, _slots(), *_caches(_INT8)), scales, name="per tensor", **_QUANTISED_TOLERANCES)


def prolog_v3() -> Iterator[Sample]:
    inputs, _ = _inputs(1024, 1536, 0)
    options = {"cache_index": _slots(), "query_norm_flag": True, "qc_qr_scale": 2.0, "kc_scale": 0.5}
    yield Sample((*inputs, *_caches()), options, name="bfloat16", **_TOLERANCES)

    inputs, options = _inputs(64, 32, 1)
    options |= {
        "cache_index": _slots(),
        "weight_quant_mode": 1,
        "kv_cache_quant_mode": 2,
        "cache_mode": "PA_NZ",
    }
    for name, width in (("quant_scale_ckv", _LATENT), ("quant_scale_ckr", _ROPE)):
        options[name] = Draws().scales(1, width, around=20)
    yield Sample((*inputs, *_caches(_INT8, _INT8)), options, name="per channel", **_QUANTISED_TOLERANCES)

    inputs, options = _inputs(64, 32, 2)
    options |= {"cache_index": _slots(), "weight_quant_mode": 2, "kv_cache_quant_mode": 3}
    options |= {"ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1}
    yield Sample((*inputs, *_caches(_INT8, width=656)), options, name="per tile", **_QUANTISED_TOLERANCES)
