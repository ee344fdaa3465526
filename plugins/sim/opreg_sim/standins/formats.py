"""The ops of `torch_npu` that no plugin declares: storage formats, and the shapes of `npu_quant_max`.

A cast to FRACTAL_NZ keeps shape and values, so it is a copy whose host storage is tagged. Views share
the tag, and CPU kernels can read it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import Library

from opreg_core import ArgumentError
from opreg_sim import _torch
from opreg_sim.device.execution import execute
from opreg_sim.device.indices import is_on_npu
from opreg_sim.device.memory import host_storage
from opreg_sim.device.plans import Plan
from opreg_sim.errors import NotSimulatedError, not_simulated

__all__ = ["Format", "empty_with_format", "get_npu_format", "npu_format_cast", "npu_format_cast_"]

# torch's own dtypes arrive as their numbers too.
_FLOAT8_BY_CODE = {23: "float8_e5m2", 24: "float8_e4m3fn", 291: "float8_e5m2", 292: "float8_e4m3fn"}

_TAG = "npu_format"
_library = Library("npu", "FRAGMENT")


class Format(IntEnum):
    NCHW = 0
    ND = 2
    FRACTAL_NZ = 29

    def __str__(self) -> str:
        return self.name


def npu_format_cast(input: Tensor, acl_format: int | Tensor, **dtypes: Any) -> Tensor:
    """A copy in another storage format: 0 (NCHW), 2 (ND) or 29 (FRACTAL_NZ), or that of another tensor."""
    _require_device(input, "npu_format_cast")
    cast: Tensor = torch.ops.npu.npu_format_cast(input, _number(acl_format), **dtypes)
    return cast


def npu_format_cast_(input: Tensor, acl_format: int | Tensor) -> Tensor:
    """Change the storage format of a tensor, and so of all its views."""
    _require_device(input, "npu_format_cast_")
    vars(host_storage(input.untyped_storage()))[_TAG] = _number(acl_format)
    return input


def empty_with_format(
    size: Sequence[int], *, acl_format: int = 2, base_addr_aligned_kb: int | None = None, **options: Any
) -> Tensor:
    """`options` are those of `torch.empty`."""
    if base_addr_aligned_kb is not None:
        raise NotSimulatedError(f"{not_simulated('base_addr_aligned_kb')}.")
    empty = torch.empty(size, **options)
    _require_device(empty, "empty_with_format")
    return npu_format_cast_(empty, acl_format)


def get_npu_format(tensor: Tensor) -> Format:
    _require_device(tensor, "get_npu_format")
    return Format(getattr(host_storage(tensor.untyped_storage()), _TAG, Format.ND))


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


def _number(acl_format: int | Tensor) -> int:
    number = int(get_npu_format(acl_format) if isinstance(acl_format, Tensor) else acl_format)
    if number not in (0, 2, 29):
        raise NotSimulatedError(
            f"{not_simulated(f'Storage format {number}')}, which has 0 (NCHW), 2 (ND) and 29 (FRACTAL_NZ)."
        )
    return number


def _tagged_copy(tensor: Tensor, acl_format: int) -> Tensor:
    copy = tensor.clone(memory_format=torch.contiguous_format)
    vars(copy.untyped_storage())[_TAG] = acl_format
    return copy


_CAST = Plan("npu::npu_format_cast", _tagged_copy, ("input", "acl_format"), written=(), may_be_on_host=())


@_torch.hide_from_dynamo
def _cast(tensor: Tensor, acl_format: int, **dtypes: Any) -> Any:
    return execute(_CAST, (tensor, _number(acl_format)), {})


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
