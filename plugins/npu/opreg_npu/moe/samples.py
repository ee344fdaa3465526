"""Sample calls of the MoE ops: 6 tokens of width 32 pick 2 of 8 experts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices
from opreg_npu.moe.rows import by_expert, inverse

_F32, _BF16 = torch.float32, torch.bfloat16


def _ids() -> Tensor:
    return indices([[3, 0], [7, 3], [1, 0], [3, 5], [0, 7], [5, 1]])


def _place() -> Tensor:
    return inverse(by_expert(_ids()))


def _floats(*shape: int, dtype: torch.dtype = torch.float16, seed: int = 0) -> Tensor:
    return Draws(seed).normal(*shape, dtype=dtype)


def _probs(dtype: torch.dtype = _F32) -> Tensor:
    return Draws(1).scales(6, 2, around=0.5, dtype=dtype)


def softmax_top_k() -> Iterator[Sample]:
    yield Sample((_floats(6, 8), None, 2), name="float16")
    yield Sample((_floats(2, 3, 8, dtype=_F32), _floats(2, 3) > 0, 3), name="finished")


def softmax_top_k_v2() -> Iterator[Sample]:
    yield Sample((_floats(6, 8),), {"k": 2, "renorm": 1}, name="renormalised")
    yield Sample((_floats(6, 8, dtype=_F32),), {"k": 2, "output_softmax": True}, name="whole softmax")


def top_k() -> Iterator[Sample]:
    groups = {"k_group": 2, "group_count": 4, "group_select_mode": 1, "bias": _floats(8, dtype=_F32, seed=2)}
    yield Sample((_floats(6, 8, dtype=_F32).requires_grad_(), 2), {"norm_type": 1, **groups}, name="sigmoid")
    yield Sample(
        (_floats(6, 8, dtype=_F32).requires_grad_(), 2), {"routed_scaling_factor": 2.5}, name="softmax"
    )
    table = {"input_ids": indices([5, 0, 0, 2]), "tid2eid": _ids(), "norm_type": 1}
    yield Sample((_floats(4, 8, dtype=_BF16), 2), table, name="by table")


def top_k_backward() -> Iterator[Sample]:
    yield Sample(
        (_floats(6, 8, dtype=_F32).sigmoid(), _floats(6, 2), _ids()), {"norm_type": 1}, name="sigmoid"
    )


def init_routing() -> Iterator[Sample]:
    by_slot = indices(list(range(12))).view(2, 6).t().contiguous()
    yield Sample((_floats(6, 32), by_slot, _ids(), 6), name="all")
    yield Sample((_floats(6, 32, dtype=_F32), by_slot.clone(), _ids(), 4), name="four tokens")


def compute_expert_tokens() -> Iterator[Sample]:
    yield Sample((_ids().flatten().sort().values, 7), name="with finished rows")


def init_routing_v2() -> Iterator[Sample]:
    one = {"scale": Draws().scales(1, around=30), "offset": _floats(1, dtype=_F32)}
    modes: dict[str, dict[str, Any]] = {
        "a range": {"active_expert_range": [1, 6], "active_num": 10},
        "dynamic int8": {"quant_mode": 1, "scale": Draws().scales(8, 32, around=1), "row_idx_type": 1},
        "static int8, capacity": {"quant_mode": 0, "drop_pad_mode": 1, "expert_capacity": 2, **one},
        "MXFP8": {"quant_mode": 3},
    }
    for name, options in modes.items():
        common = {"expert_num": 8, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
        yield Sample((_floats(6, 32), _ids()), common | options, name=name)


def finalize_routing() -> Iterator[Sample]:
    yield Sample(
        (_floats(12, 32, dtype=_BF16), None, None, None, _probs(), _place(), None, 2), name="by token"
    )
    rows, skip, bias = (_floats(count, 32, seed=count) for count in (12, 6, 8))
    yield Sample((rows, skip, None, bias, _probs(torch.float16), _place(), _ids()), name="by slot, with bias")


def re_routing() -> Iterator[Sample]:
    scales = {"per_token_scales": Draws().scales(9)}
    yield Sample((Draws().integers(9, 32), indices([[2, 0, 3], [1, 2, 1]])), scales, name="int8")


def permute() -> Iterator[Sample]:
    yield Sample((_floats(6, 32, dtype=_BF16), _ids()), name="bfloat16")
    yield Sample((_floats(6, 32, dtype=_F32).requires_grad_(), _ids().long(), 9), name="cut")


def unpermute() -> Iterator[Sample]:
    yield Sample(
        (_floats(12, 32, dtype=_F32).requires_grad_(), _place(), _probs().requires_grad_()), name="weighted"
    )
    yield Sample((_floats(12, 32), _place()), name="without probs")


unpermute_with_rows = unpermute


def permute_grad() -> Iterator[Sample]:
    yield Sample((_floats(6, 32), _floats(12, 32), _ids(), _place()), name="float16")


def permute_grad_v2() -> Iterator[Sample]:
    yield Sample((_floats(9, 32, dtype=_F32), _place(), 6, _F32, 2), name="cut")


def unpermute_grad() -> Iterator[Sample]:
    yield Sample((_floats(12, 32), _floats(6, 32, seed=3), _place(), _probs()), name="weighted")


def unpermute_grad_v2() -> Iterator[Sample]:
    rows = {"permuted_tokens": _floats(12, 32, dtype=_BF16)}
    yield Sample((_floats(6, 32, dtype=_BF16, seed=3), _place(), 12, _BF16, _probs()), rows, name="weighted")
    yield Sample((_floats(12, 32), _place(), 12, torch.float16), name="without probs")
