"""The integers that torch_npu's schemas take for dtypes. Importing this module imports no torch.

Types go by name here, because torch lacks some of them: int4, hifloat8, e1m2 and, before 2.8, e2m1.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from opreg_core import ArgumentError

if TYPE_CHECKING:
    import torch

E4M3, E5M2, E8M0 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
E2M1, E1M2 = "float4_e2m1fn_x2", "float4_e1m2fn_x2"
HIFLOAT8 = "hifloat8"
FP8 = (E4M3, E5M2)
FP4 = (E2M1, E1M2)

# The attributes of `torch_npu`.
DTYPE_CODES = {
    "float32": 256,
    "float16": 257,
    "int8": 258,
    "int32": 259,
    "uint8": 260,
    "int16": 262,
    "uint16": 263,
    "uint32": 264,
    "int64": 265,
    "uint64": 266,
    "float64": 267,
    "bool": 268,
    "complex64": 272,
    "complex128": 273,
    "bfloat16": 283,
    "int4": 285,
    "complex32": 289,
    HIFLOAT8: 290,
    E5M2: 291,
    E4M3: 292,
    E8M0: 293,
    E2M1: 296,
    E1M2: 297,
}
# A `torch.dtype` reaches a kernel as its ScalarType number. A quantised one stands for its plain integers.
_TORCH_NAMES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    8: "complex32",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    12: "int8",
    13: "uint8",
    14: "int32",
    16: "int4",
    23: E5M2,
    24: E4M3,
    27: "uint16",
    28: "uint32",
    29: "uint64",
    44: E8M0,
    45: E2M1,
}
_QUANTISED = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "int4"}
_NAMES = _TORCH_NAMES | {code: name for name, code in DTYPE_CODES.items()}


def type_name(code: int | torch.dtype | None) -> str | None:
    """The name of the type that a code of either kind, or a dtype, stands for. None if there is none."""
    if code is None:
        return None
    if isinstance(code, int):
        return _NAMES.get(code)
    name = str(code).removeprefix("torch.")
    return _QUANTISED.get(name, name)


def read_type(
    argument: str, code: int | torch.dtype | None, choices: Collection[str], default: str | None = None
) -> str:
    """The name of the type that an argument asks for, which must be one of `choices`."""
    name = default if code is None else type_name(code)
    if name is None or name not in choices:
        got = name if code is None else f"{code} ({name or 'no known type'})"
        raise ArgumentError(argument, f"name one of the types {', '.join(choices)}", got)
    return name


@cache
def storage_dtype(name: str) -> torch.dtype:
    """The dtype of a tensor of that type. Bytes carry hifloat8, and pairs of FP4 or int4."""
    dtype: torch.dtype = getattr(
        import_module("torch"), "uint8" if name in (HIFLOAT8, "int4", *FP4) else name
    )
    return dtype
