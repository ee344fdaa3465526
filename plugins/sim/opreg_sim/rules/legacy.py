"""Which of the vendor's two kernel families serves a call. The table describes only the modern one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from opreg_ascend.formats import HOST_TAG, Format
from opreg_sim.rules import options, scope
from opreg_sim.rules.fallbacks import falls_back
from opreg_sim.rules.table import family_of, series_of
from opreg_sim.state import current_chip

if TYPE_CHECKING:
    from opreg_sim.device.execution import Call

_INTERNAL = frozenset(format for format in Format if format.is_tiled)
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")

# These allocate, or read a number. None of them starts a kernel.
WITHOUT_KERNEL = frozenset(
    "empty empty_like empty_strided new_empty_strided resize resize_as set _local_scalar_dense".split()  # noqa: SIM905
)
# Their modern kernels take an internal format, or they read no more of a tensor than its shape.
_TAKING_ANY_FORMAT = """
    mm addmm bmm matmul _weight_norm fft_fftshift fft_ifftshift
    zeros_like ones_like full_like rand_like randn_like
"""
TAKE_ANY_FORMAT = WITHOUT_KERNEL.union(_TAKING_ANY_FORMAT.split())
_ONLY_MODERN = """
    copy _to_copy _addmm_activation _amp_update_scale _chunk_cat _fft_c2c _fft_c2r _fft_r2c _fused_adam
    _fused_adamw _fused_sgd _scaled_mm _scaled_dot_product_flash_attention_for_cpu aminmax angle bucketize
    exponential index_copy isin logit nansum scatter_reduce signbit
"""
_NEVER_LEGACY = WITHOUT_KERNEL.union(_ONLY_MODERN.split())


def has_internal_format(tensor: Tensor) -> bool:
    host = tensor.untyped_storage().__dict__.get("host")
    return host is not None and host.__dict__.get(HOST_TAG) in _INTERNAL


def runs_legacy_kernel(call: Call) -> bool:
    name = call.plan.name
    family = family_of(name)
    if not name.startswith("aten::") or series_of(current_chip()) == "950":
        return False
    if family in _NEVER_LEGACY or falls_back(call):
        return False
    if options.jit_compile():
        return True
    if family in _CONVOLUTIONS and options.allow_internal_format() and call.args[0].dim() <= 4:
        return True
    if {family, family_of(scope.running.whole_op or "")} & TAKE_ANY_FORMAT:
        return False
    return any(has_internal_format(tensor) for tensor, _ in call.views)
