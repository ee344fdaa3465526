"""`torch.npu`'s settings. Two of them decide which rules hold; the others are checked, kept and unused."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from opreg_sim.rules import options
from opreg_sim.rules.verdicts import refuse, remark
from opreg_sim.state import settings

__all__ = [
    "CubeMathType",
    "config",
    "conv",
    "is_jit_compile_false",
    "matmul",
    "set_compile_mode",
    "set_option",
]

_CHOICES = {
    "ACL_PRECISION_MODE": ("allow_fp32_to_fp16", "must_keep_origin_dtype"),
    "ACL_OP_SELECT_IMPL_MODE": ("high_performance", "high_precision"),
    "ACL_AICORE_NUM": tuple(map(str, range(1, 33))),
    "ACL_OP_DEBUG_LEVEL": tuple(map(str, range(5))),
    "ACL_OP_COMPILER_CACHE_MODE": ("disable", "enable", "force"),
}
_SWITCHES = {"ALLOW_INTERNAL_FORMAT": "allow_internal_format", "jitCompile": "jit_compile"}
_OTHERS = """
    ACL_DEBUG_DIR ACL_OPTYPELIST_FOR_IMPLMODE ACL_OP_COMPILER_CACHE_DIR ACL_OP_DEBUG_OPTION ALLOW_CONV_HF32
    ALLOW_MATMUL_HF32 CUBE_MATH_TYPE FORCE_ACLNN_OP_LIST MM_BMM_ND_ENABLE NPU_FUZZY_COMPILE_BLACKLIST
    OP_HOOK_ENABLE STRONG_CONSISTENCY TORCH_NPU_USE_COMPATIBLE_IMPL autotune autotunegraphdumppath bmmv2_enable
    jitCompileInit mdldumpconfigpath mdldumpswitch
"""
_NAMES = frozenset({*_CHOICES, *_SWITCHES, *_OTHERS.split()})

_values: dict[str, str] = {}


def set_option(option: dict[str, Any]) -> None:
    if not isinstance(option, dict):
        raise TypeError(f"npu option must be a dict, not {type(option).__name__}.")
    for name, value in option.items():
        # The vendor turns the caller's own values into strings.
        text = option[name] = str(value)
        if name in _CHOICES and text not in _CHOICES[name]:
            raise ValueError(f"value of {name} should be in {list(_CHOICES[name])} but got {text}")
        if name not in _NAMES and settings().limits:
            refuse(
                "torch.npu.set_option",
                f"There is no option named {name!r}.",
                quote="invalid npu option name",
                cure=f"The names are {', '.join(sorted(_NAMES))}.",
            )
    for name, text in option.items():
        if name in _SWITCHES:
            _switch(_SWITCHES[name], text == "enable")
        else:
            _values[name] = text


def get_option(name: str) -> bytes | None:
    if name in _SWITCHES:
        return _word(getattr(options, _SWITCHES[name])()).encode()
    return _values[name].encode() if name in _values else None


def _word(is_on: object) -> str:
    return "enable" if is_on else "disable"


def _switch(name: str, is_on: bool) -> None:
    if is_on and settings().chip.startswith("Ascend950"):
        is_on = False
        if settings().limits:
            remark(
                "torch.npu.set_compile_mode" if name == "jit_compile" else f"torch.npu.config.{name}",
                f"The chip has no legacy kernels, so {name} stays False.",
                quote=f"only support {name}=False",
            )
    options.chosen[name] = is_on


def set_compile_mode(jit_compile: bool = False) -> None:
    _switch("jit_compile", bool(jit_compile))


def is_jit_compile_false() -> bool:
    return not options.jit_compile()


class _Config:
    @property
    def allow_internal_format(self) -> bool:
        if settings().limits:
            raise AttributeError(
                "'_npuConfig' object has no attribute 'allow_internal_format': with torch_npu it can be set, not read."
            )
        return options.allow_internal_format()

    @allow_internal_format.setter
    def allow_internal_format(self, value: object) -> None:
        _switch("allow_internal_format", bool(value))


class CubeMathType(IntEnum):
    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    FORCE_GRP_ACC_FOR_FP32 = 4
    USE_FP32_ADD = 4


class _Precision:
    def __init__(self, option: str, default: bool) -> None:
        self._option, self._default = option, _word(default)

    @property
    def allow_hf32(self) -> bool:
        return (_values.get(self._option) or self._default) == "enable"

    @allow_hf32.setter
    def allow_hf32(self, value: object) -> None:
        if not isinstance(value, bool):
            raise TypeError(f"allow_hf32 must be a bool, but got {type(value).__name__}")
        _values[self._option] = _word(value)


class _MatmulPrecision(_Precision):
    @property
    def cube_math_type(self) -> CubeMathType | None:
        return CubeMathType(int(code)) if (code := _values.get("CUBE_MATH_TYPE")) else None

    @cube_math_type.setter
    def cube_math_type(self, value: object) -> None:
        if not isinstance(value, CubeMathType):
            raise TypeError(f"cube_math_type must be a CubeMathType, but got {type(value).__name__}")
        _values["CUBE_MATH_TYPE"] = str(value.value)


config = _Config()
conv = _Precision("ALLOW_CONV_HF32", default=True)
matmul = _MatmulPrecision("ALLOW_MATMUL_HF32", default=False)
