"""Storage formats. A format is a tag on an NPU tensor's storage: it changes the bytes, not shape or values."""

from __future__ import annotations

from enum import IntEnum
from importlib import import_module
from typing import TYPE_CHECKING

from opreg_core import OpregError

if TYPE_CHECKING:
    from torch import Tensor

# The attribute that holds the format on the host storage behind a simulated NPU tensor.
HOST_TAG = "npu_format"


class Format(IntEnum):
    """The codes of `torch_npu.Format`."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    def __str__(self) -> str:
        return self.name

    @property
    def is_tiled(self) -> bool:
        """Whether the bytes are rearranged. The other formats lie as torch's strides say, like ND."""
        return self.name.startswith("FRACTAL") or "C0" in self.name


NCHW, ND, FRACTAL_NZ = Format.NCHW, Format.ND, Format.FRACTAL_NZ


def as_format(format: int | str) -> Format:
    """The format with this code, or with this name in any letter case."""
    try:
        return Format[format.strip().upper()] if isinstance(format, str) else Format(format)
    except (KeyError, ValueError):
        known = ", ".join(f"{one.name} ({one.value})" for one in Format)
        raise OpregError(f"There is no storage format {format!r}. The formats are {known}.") from None


def format_of(tensor: Tensor) -> Format:
    """A tensor that is not on an npu is ND."""
    if tensor.device.type != "npu":
        return ND
    return as_format(import_module("torch_npu").get_npu_format(tensor))


def is_nz(tensor: Tensor) -> bool:
    """For kernels: whether an operand was cast to FRACTAL_NZ. The simulator hands them its host tensor."""
    if tensor.is_cpu:
        return getattr(tensor.untyped_storage(), HOST_TAG, ND) == FRACTAL_NZ
    return format_of(tensor) == FRACTAL_NZ


def cast(tensor: Tensor, format: int | str) -> Tensor:
    """A copy in that format, or the tensor itself if it has the format already or is not on an npu."""
    wanted = as_format(format)
    if tensor.device.type != "npu" or format_of(tensor) == wanted:
        return tensor
    copy: Tensor = import_module("torch_npu").npu_format_cast(tensor, int(wanted))
    if wanted.is_tiled and not format_of(copy).is_tiled:
        raise OpregError(
            f"torch_npu kept a tensor in {format_of(copy)} when asked for {wanted}. "
            "First set torch.npu.config.allow_internal_format = True."
        )
    return copy


def keep_nz(source: Tensor, result: Tensor) -> Tensor:
    """For kernels: pass a simulated operand's FRACTAL_NZ tag on to a new result."""
    if source.is_cpu and is_nz(source):
        setattr(result.untyped_storage(), HOST_TAG, FRACTAL_NZ)
    return result
