"""Which storage format a tensor has, and which one a cast really gives under CANN 9.1.0."""

from __future__ import annotations

from torch import Tensor

from opreg_ascend.formats import HOST_TAG, Format
from opreg_sim.device.memory import host_storage, storage_shape
from opreg_sim.rules import options
from opreg_sim.rules.verdicts import remark
from opreg_sim.state import settings

_BY_RANK = {4: Format.NCHW, 5: Format.NCDHW}


def current_format(tensor: Tensor) -> Format:
    tag = getattr(host_storage(tensor.untyped_storage()), HOST_TAG, None)
    return _BY_RANK.get(len(storage_shape(tensor)), Format.ND) if tag is None else Format(tag)


def granted_format(function: str, tensor: Tensor, wanted: Format) -> Format:
    chip, enforced, *_ = settings()
    current = current_format(tensor)
    if not enforced or not wanted.is_tiled or wanted == current:
        return wanted
    if tensor.dim() < 2:
        return Format.ND
    if (obstacle := _obstacle(chip, tensor, wanted)) is None:
        return wanted
    problem, quote, cure = obstacle
    remark(function, f"{problem} The input keeps its base format, not {wanted}.", quote=quote, cure=cure)
    return _BY_RANK.get(tensor.dim(), Format.ND) if current.is_tiled else current


def _obstacle(chip: str, tensor: Tensor, wanted: Format) -> tuple[str, str, str] | None:
    is_310p, is_950 = chip.startswith("Ascend310P"), chip.startswith("Ascend950")
    if is_310p and tensor.dtype.is_floating_point and tensor.itemsize == 8:
        return "float64 has no internal format.", "", "Cast to float32 or float16 first."
    if options.allow_internal_format():
        return None
    quote = "Cannot create tensor with internal format"
    allow = "" if is_950 else "Set torch.npu.config.allow_internal_format = True first."
    if is_310p or wanted != Format.FRACTAL_NZ:
        return "allow_internal_format is False.", quote, allow
    if not is_950 and tensor.shape != storage_shape(tensor):
        problem = "allow_internal_format is False, and the input is a view whose shape is not its storage's."
        return problem, quote, f"{allow} Or cast a clone."
    return None
