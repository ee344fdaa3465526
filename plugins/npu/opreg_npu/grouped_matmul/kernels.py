"""The portable kernels and metas of `npu_grouped_matmul`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from torch import Tensor

from opreg_ascend.dtypes import type_name
from opreg_core.authoring.checks import (
    FLOATS,
)
from opreg_core.dtypes import dtype_name
from opreg_npu.grouped_matmul.experts import multiply_floats
from opreg_npu.grouped_matmul.groups import COUNTS, ENDS, SPARSE, GroupList
from opreg_npu.grouped_matmul.plans import TERMS, plan


def npu_grouped_matmul_meta(call: Any) -> list[Tensor]:
    return plan(call).empty()


def npu_grouped_matmul(call: Any) -> list[Tensor]:
    if not _is_plain(call):
        return plan(call).compute()
    (x,), (weight,) = call.x, call.weight
    groups = GroupList.checked(call.group_list, call.group_list_type, ENDS, COUNTS, SPARSE)
    groups.expect_experts(weight.shape[0])
    out = x.new_empty(x.shape[0], weight.shape[2])
    return [multiply_floats(x, weight, None, groups.filled(x.shape[0], weight.shape[0]), out)]


def _is_plain(call: Any) -> bool:
    """Whether it is a float MoE layer's well-formed call. A decoding step would feel the cost of a plan."""
    if not (len(call.x) == 1 == len(call.weight) and call.group_type == 0 and call.split_item in (2, 3)):
        return False
    (x,), (weight,) = call.x, call.weight
    return (
        call.group_list is not None
        and x.dtype is weight.dtype in FLOATS
        and (x.dim(), weight.dim()) == (2, 3)
        and weight.shape[0] > 0
        and x.shape[1] == weight.shape[1]
        and not any(getattr(call, name) for name in (*TERMS, "act_type"))
        and call.x_dtype is call.weight_dtype is None
        and (call.output_dtype is None or type_name(call.output_dtype) == dtype_name(x))
    )


def _as_default_overload(call: Any) -> SimpleNamespace:
    """The vendor's `List` overload drops these arguments."""
    fixed = dict.fromkeys(
        ["per_token_scale", "x_dtype", "weight_dtype", "scale_dtype", "per_token_scale_dtype"]
    )
    chosen = {"group_type": 0, "group_list_type": ENDS, "act_type": 0, "group_list": call.group_list or None}
    return SimpleNamespace(**vars(call) | fixed | chosen)


def listed_meta(call: Any) -> list[Tensor]:
    return npu_grouped_matmul_meta(_as_default_overload(call))


def listed(call: Any) -> list[Tensor]:
    return npu_grouped_matmul(_as_default_overload(call))
