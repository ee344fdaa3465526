"""What the chips demand of the ops that communicate. This module imports no torch."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from opreg_ascend.chips import A2, A3
from opreg_core import Limit
from opreg_core.authoring.limits import HALF, each, typed

_BEFORE_A3: dict[str, Any] = {"on": A2, "unless_on": A3}


def _world(name: str, *sizes: int, **where: Any) -> Limit:
    return each(name, f"be one of {', '.join(map(str, sizes))}", lambda size: size in sizes, **where)


def _experts(rows: str) -> list[Limit]:
    def fits_a2(call: Any) -> bool:
        ranks, tokens, width = call.ep_world_size, call.expert_ids.shape[0], getattr(call, rows).shape[-1]
        if call.comm_alg == "hierarchy":
            fits = ranks in (16, 32, 64) and tokens <= 512 and width <= 10240 and call.x_active_mask is None
        else:
            fits = ranks in (*range(2, 9), 16, 32, 64, 128, 256) and tokens <= 256 and width <= 7168
        return bool(fits and width % 32 == 0)

    return [
        typed(rows, *HALF, on=A2),
        typed("expert_ids", "int32"),
        each("expert_ids", "pick at most 16 experts for a token", lambda ids: ids.shape[-1] <= 16, on=A2),
        # This implies the A3's bound of 2048 on the local experts times the ranks.
        each("moe_expert_num", "be at most 1024", lambda count: count <= 1024, on=A2),
        Limit(
            "H must be a multiple of 32 up to 7168, T at most 256, and ep_world_size 2 to 8 or a power of two up "
            "to 256 (with comm_alg 'hierarchy': H up to 10240, T up to 512, 16, 32 or 64 ranks, and no mask)",
            fits_a2,
            **_BEFORE_A3,
        ),
        each("ep_world_size", "be from 2 to 768", lambda ranks: 2 <= ranks <= 768, on=A3),
        each("expert_ids", "have at most 512 tokens", lambda ids: ids.shape[0] <= 512, on=A3),
        each(rows, "have a width from 1024 to 8192", lambda x: 1024 <= x.shape[-1] <= 8192, on=A3),
    ]


def _halves(names: str, scale: str) -> Limit:
    return typed(names, *HALF, when=(f"without {scale}", lambda call: getattr(call, scale) is None), on=A2)


def _ranks_of_hcom(call: Any) -> int:
    return int(import_module("opreg_ascend.groups").group_named(call.hcom, call.x1.device, "hcom").size())


def _picks_differ(call: Any) -> bool:
    ids, mask = call.expert_ids, call.x_active_mask
    same = (ids[:, :, None] == ids[:, None]).triu(1)
    if mask is not None:
        active = (mask if mask.dim() == 2 else mask[:, None]).expand_as(ids)
        same &= active[:, :, None] & active[:, None]
    return not same.any()


ALL_REDUCE = [
    _halves("x1", "dequant_scale"),
    Limit(
        "hcom must have 1, 2, 4 or 8 ranks", lambda call: _ranks_of_hcom(call) in (1, 2, 4, 8), **_BEFORE_A3
    ),
]
SCATTER_AND_GATHER = [
    _halves("input x2", "x2_scale"),
    _world("world_size", 2, 4, 8, 16, 32),
    _world("world_size", 2, 4, 8, **_BEFORE_A3),
    each("input", "have a K from 256 to 65534", lambda x: 256 <= x.shape[-1] < 65535, on=A2),
    each("bias", "be absent or all zeros", lambda bias: not bias.any(), on=A2),
]
DISPATCH = [
    *_experts("x"),
    each("quant_mode", "not be 4", lambda mode: mode != 4, on=A2),
    Limit("expert_ids must not hold an id twice among a token's active routes", _picks_differ, on=A2),
]
COMBINE = [*_experts("expand_x"), each("comm_quant_mode", "not be 4", lambda mode: mode != 4, on=A2)]
