"""What the chips demand of the grouped matmuls. This module imports no torch."""

from __future__ import annotations

from typing import Any

from opreg_ascend.chips import A2, ASCEND_950, INFERENCE
from opreg_ascend.dtypes import type_name
from opreg_ascend.formats import is_nz
from opreg_core import Limit
from opreg_core.authoring.limits import typed
from opreg_core.dtypes import dtype_name
from opreg_npu.declaring import chip_types, is_transposed, short_lines

_W8A8_PAIRS = {("bfloat16", "bfloat16"), ("float32", "float16"), ("int64", "int8"), ("uint64", "int8")}


def _first(tensors: Any) -> Any:
    if isinstance(tensors, list | tuple):
        return tensors[0] if tensors else None
    return tensors


def _operands(call: Any) -> tuple[str, str]:
    return dtype_name(_first(call.x)), dtype_name(_first(call.weight))


def _is_w4a8(call: Any) -> bool:
    return _operands(call) == ("int8", "int32")


def _w8a8_pair(call: Any) -> bool:
    result = type_name(call.output_dtype) or "int8"
    if _operands(call) != ("int8", "int8") or not call.scale or result == "int32":
        return True
    return (dtype_name(call.scale[0]), result) in _W8A8_PAIRS


def _x_fits_group_type(call: Any) -> bool:
    # With a size of 1 the strides do not tell.
    matrices = (x for x in call.x if x.dim() == 2 and min(x.shape) > 1)
    return all(is_transposed(x) == (call.group_type == 2) for x in matrices)


GROUPED = [
    *chip_types("x weight scale per_token_scale output_dtype x_dtype weight_dtype scale_dtype", "x weight"),
    typed("x weight", "float16", on=INFERENCE),
    Limit(
        "N must be a multiple of 16",
        lambda call: all(weight.shape[-1] % 16 == 0 for weight in call.weight),
        on=INFERENCE,
    ),
    short_lines("x weight", on=A2),
    Limit(
        "x and weight may list at most 128 tensors",
        lambda call: max(len(call.x), len(call.weight)) <= 128,
        on=A2,
    ),
    Limit(
        "there may be at most 1024 groups",
        lambda call: call.group_list is None or len(call.group_list) <= 1024,
        on=A2,
    ),
    Limit(
        "with int8 operands, scale and the result must be bfloat16 and bfloat16, float32 and float16, "
        "or int64 and int8",
        _w8a8_pair,
        on=A2,
    ),
    Limit("int8 times int4 needs a bias", lambda call: not _is_w4a8(call) or bool(call.bias), on=A2),
    Limit(
        "int8 times int4 needs a K of at most 18432",
        lambda call: not _is_w4a8(call) or call.x[0].shape[-1] <= 18432,
        on=A2,
    ),
]
# The overload with a Python list has no group types.
GROUP_TYPES = [
    Limit("group_type must be 0", lambda call: call.group_type == 0, on=INFERENCE),
    typed("group_list", "int64", on=A2),
    Limit("x must be a transposed view with group_type 2, and only then", _x_fits_group_type, on=A2),
    Limit(
        "int8 times int4 reads group_list as counts, so group_list_type must be 1",
        lambda call: not _is_w4a8(call) or call.group_list_type == 1,
        on=A2,
    ),
]


def _columns(call: Any) -> int:
    scale = _first(call.weight_scale)
    if scale is None or scale.dim() == 0:
        return 0
    return int(scale.shape[-2] if scale.dtype.itemsize == 1 and scale.dim() > 2 else scale.shape[-1])


def _short_depth(call: Any) -> bool:
    x, weight = _operands(call)
    return bool(call.x.shape[-1] * (8 if x == "int32" else 1) < (20000 if weight == "int32" else 65536))


def _tiled(call: Any) -> bool:
    weight = _first(call.weight)
    return _operands(call)[1] != "int8" or weight.dim() == 5 or is_nz(weight)


SWIGLU = [
    *chip_types(
        "x weight weight_scale x_scale quant_dtype x_dtype weight_dtype weight_scale_dtype", "x weight"
    ),
    Limit("N must be at most 10240", lambda call: _columns(call) <= 10240, on=A2),
    Limit("K must be below 65536, or 20000 with int4", _short_depth, on=A2),
    Limit("an int8 weight must be in FRACTAL_NZ, or 5-D", _tiled, on=A2),
]
MX_SWIGLU = Limit(
    "with MX scales, N must be a multiple of 128",
    lambda call: call.weight_scale_dtype is None or _columns(call) % 128 == 0,
    on=ASCEND_950,
)
ACCUMULATE = [
    *chip_types("x"),
    Limit(
        "group_list is read as cumulative ends, so group_list_type must be 0",
        lambda call: not call.group_list_type,
        unless_on=ASCEND_950,
    ),
]
