"""`torch.npu`'s memory figures: the bytes of the device's live storages. Nothing is cached or reserved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opreg_sim.device.memory import host_capacity, usages
from opreg_sim.standins.runtime import DeviceLike, require_device

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
]

_FIGURES = ("allocated_bytes", "active_bytes", "reserved_bytes")


def memory_allocated(device: DeviceLike = None) -> int:
    return usages[require_device(device)].current


def max_memory_allocated(device: DeviceLike = None) -> int:
    return usages[require_device(device)].peak


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    usages[require_device(device)].peak = memory_allocated(device)


memory_reserved = memory_cached = memory_allocated
max_memory_reserved = max_memory_cached = max_memory_allocated
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    """No totals are kept."""
    require_device(device)


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, dict[str, dict[str, int]]]:
    usage = usages[require_device(device)]
    return {name: {"all": {"current": usage.current, "peak": usage.peak}} for name in _FIGURES}


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    return {
        f"{name}.all.{when}": size
        for name, pools in memory_stats_as_nested_dict(device).items()
        for when, size in pools["all"].items()
    }


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    return "".join(f"{name}: {size}\n" for name, size in memory_stats(device).items())


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Free and total bytes, as if the device had the host's memory to itself."""
    total = host_capacity()
    return max(total - memory_allocated(device), 0), total


def empty_cache() -> None:
    """Memory is freed with its tensor."""


ACCELERATOR_ANSWERS: dict[str, Callable[..., Any]] = {
    "isAllocatorInitialized": lambda: True,
    "emptyCache": empty_cache,
    "emptyHostCache": empty_cache,
    "getDeviceStats": memory_stats_as_nested_dict,
    "getMemoryInfo": mem_get_info,
    "resetPeakStats": reset_peak_memory_stats,
    "resetAccumulatedStats": reset_accumulated_memory_stats,
}
