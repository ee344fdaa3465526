"""The ops of `torch_npu` that no plugin declares: storage formats, and the shapes of `npu_quant_max`.

A cast to FRACTAL_NZ keeps shape and values, so it is a copy whose host storage is tagged. Views share
the tag, and CPU kernels can read it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import Library

from opreg_ascend.formats import HOST_TAG, Format
from opreg_core import ArgumentError
from opreg_sim import _torch
from opreg_sim.device.execution import execute
from opreg_sim.device.indices import is_on_npu
from opreg_sim.device.memory import host_storage
from opreg_sim.device.plans import Plan
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.rules.formats import current_format, granted_format

__all__ = ["Format", "empty_with_format", "get_npu_format", "npu_format_cast", "npu_format_cast_"]

# torch's own dtypes arrive as their numbers too.
_FLOAT8_BY_CODE = {23: "float8_e5m2", 24: "float8_e4m3fn", 291: "float8_e5m2", 292: "float8_e4m3fn"}

_OF_ANY_RANK = (Format.NCHW, Format.NHWC, Format.ND, Format.FRACTAL_NZ, Format.NCDHW)
_OF_IMAGES = (Format.NC1HWC0, Format.FRACTAL_Z)

_library = Library("npu", "FRAGMENT")


def npu_format_cast(input: Tensor, acl_format: int | Tensor, **dtypes: Any) -> Tensor:
    """A copy in a storage format, or in that of another tensor. Between base formats, the input, relabelled."""
    _require_device(input, "npu_format_cast")
    wanted = _format_for(input, acl_format)
    # A traced op may not return its input.
    if not torch.compiler.is_compiling() and _torch.is_plain(input):
        wanted = granted_format("npu_format_cast", input, wanted)
        if not (wanted.is_tiled or current_format(input).is_tiled):
            return _relabel(input, wanted)
    cast: Tensor = torch.ops.npu.npu_format_cast(input, int(wanted), **dtypes)
    return cast


def npu_format_cast_(input: Tensor, acl_format: int | Tensor) -> Tensor:
    """Change the storage format of a tensor, and so of all its views."""
    return _cast_in_place("npu_format_cast_", input, acl_format)


def empty_with_format(
    size: Sequence[int], *, acl_format: int = 2, base_addr_aligned_kb: int | None = None, **options: Any
) -> Tensor:
    """`options` are those of `torch.empty`."""
    if base_addr_aligned_kb is not None:
        raise NotSimulatedError(f"{not_simulated('base_addr_aligned_kb')}.")
    return _cast_in_place("empty_with_format", torch.empty(size, **options), acl_format)


def get_npu_format(tensor: Tensor) -> Format:
    _require_device(tensor, "get_npu_format")
    return current_format(tensor)


def define_ops() -> None:
    """As ops of torch's, so that they can be traced. A plugin's own definition goes first."""
    if not _torch.is_defined("npu::npu_format_cast"):
        _library.define(
            "npu_format_cast(Tensor input, int acl_format, *, int? customize_dtype=None, int? input_dtype=None)"
            " -> Tensor"
        )
        _library.impl("npu_format_cast", _cast, _torch.DEVICE_KEY)
        _library.impl("npu_format_cast", _cast_meta, "Meta")
        torch.library.register_autograd("npu::npu_format_cast", lambda ctx, grad: (grad, None), lib=_library)
    if not _torch.is_defined("npu::npu_quant_max"):
        _library.define(
            'npu_quant_max(Tensor x, Tensor scale, *, str round_mode="rint", int dst_dtype=291,'
            " Tensor? group_list=None) -> (Tensor, Tensor)"
        )
        _library.impl("npu_quant_max", _quant_max, _torch.DEVICE_KEY)
        _library.impl("npu_quant_max", _quant_max_meta, "Meta")


def _require_device(tensor: Tensor, function: str) -> None:
    if not isinstance(tensor, Tensor) or not is_on_npu(tensor):
        got = f"one on {tensor.device}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ArgumentError("input", "be a tensor on the npu", got, function)


def _format_for(tensor: Tensor, acl_format: int | Tensor) -> Format:
    number = int(get_npu_format(acl_format) if isinstance(acl_format, Tensor) else acl_format)
    if number not in _OF_ANY_RANK and not (number in _OF_IMAGES and tensor.dim() == 4):
        known = [", ".join(f"{one.value} ({one})" for one in kind) for kind in (_OF_ANY_RANK, _OF_IMAGES)]
        raise NotSimulatedError(
            f"{not_simulated(f'Storage format {number}')}, which has {known[0]}, and for 4-D tensors {known[1]}."
        )
    return Format(number)


def _relabel(tensor: Tensor, acl_format: Format) -> Tensor:
    vars(host_storage(tensor.untyped_storage()))[HOST_TAG] = int(acl_format)
    return tensor


def _cast_in_place(function: str, tensor: Tensor, acl_format: int | Tensor) -> Tensor:
    _require_device(tensor, function)
    return _relabel(tensor, granted_format(function, tensor, _format_for(tensor, acl_format)))


def _tagged_copy(tensor: Tensor, acl_format: int) -> Tensor:
    copy = tensor.clone(memory_format=torch.contiguous_format)
    vars(copy.untyped_storage())[HOST_TAG] = acl_format
    return copy


_CAST = Plan("npu::npu_format_cast", _tagged_copy, ("input", "acl_format"), written=(), may_be_on_host=())


@_torch.hide_from_dynamo
def _cast(tensor: Tensor, acl_format: int, **dtypes: Any) -> Any:
    granted = granted_format("npu_format_cast", tensor, _format_for(tensor, acl_format))
    return execute(_CAST, (tensor, int(granted)), {})


def _cast_meta(tensor: Tensor, acl_format: int, **dtypes: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


@_torch.hide_from_dynamo
def _quant_max(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotSimulatedError(f"{not_simulated('npu_quant_max on real tensors')}, which knows only its shapes.")


def _quant_max_meta(
    x: Tensor,
    scale: Tensor,
    *,
    round_mode: str = "rint",
    dst_dtype: int = 291,
    group_list: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    # torch has no hifloat8, so bytes carry it.
    dtype = getattr(torch, _FLOAT8_BY_CODE.get(dst_dtype, "uint8"))
    groups = 1 if group_list is None else torch.sym_max(group_list.shape[0], 1)
    return torch.empty_like(x, dtype=dtype), x.new_empty(groups)
