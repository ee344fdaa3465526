"""What a program can ask about the chip and its software."""

from __future__ import annotations

from dataclasses import dataclass
from uuid import NAMESPACE_OID, uuid5

from opreg_ascend.chips import model_of
from opreg_sim.device.memory import capacity
from opreg_sim.standins.runtime import DeviceLike, require_device
from opreg_sim.state import current_chip

__all__ = ["get_device_name", "get_device_properties"]

CANN_VERSION = "9.1.0"
_CANN_MODULES = ("CANN", "RUNTIME", "COMPILER", "HCCL", "TOOLKIT", "OPP", "OPP_KERNEL", "DRIVER")


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    L2_cache_size: int
    cube_core_num: int
    vector_core_num: int
    multi_processor_count: int
    uuid: str
    # CUDA's fields, which an npu has and leaves empty.
    major: None = None
    minor: None = None
    warp_size: None = None
    gcnArchName: None = None
    is_integrated: None = None
    is_multi_gpu_board: None = None
    max_threads_per_multi_processor: None = None
    regs_per_multiprocessor: None = None


def get_device_name(device_name: DeviceLike = None) -> str:
    require_device(device_name)
    return current_chip()


def get_device_properties(device_name: DeviceLike = None) -> DeviceProperties:
    index, chip = require_device(device_name), current_chip()
    model = model_of(chip)
    return DeviceProperties(
        name=chip,
        total_memory=capacity(),
        L2_cache_size=model.l2_mib * 2**20,
        cube_core_num=model.cube_cores,
        vector_core_num=model.vector_cores,
        multi_processor_count=model.vector_cores,
        uuid=str(uuid5(NAMESPACE_OID, f"{chip}:{index}")),
    )


def get_cann_version(module: str = "CANN") -> str:
    return CANN_VERSION if module in _CANN_MODULES else ""
