"""`torch.npu`'s memory figures: the bytes of the device's live storages. Nothing is cached or reserved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opreg_sim import host_memory
from opreg_sim.device import indices
from opreg_sim.device.memory import capacity, usages
from opreg_sim.standins.runtime import DeviceLike, require_device
from opreg_sim.state import settings

__all__ = [
    "empty_cache",
    "get_per_process_memory_fraction",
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
    "set_per_process_memory_fraction",
]

_FIGURES = ("allocated_bytes", "active_bytes", "reserved_bytes")

# For each device of so many, the least that the host has had for it, its own tensors included.
_host_shares: dict[tuple[int, int], int] = {}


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
    """Free and total bytes. Serving engines take all that is free, so the host must be able to give it."""
    index, total, held = require_device(device), capacity(), memory_allocated(device)
    cards = settings().devices or indices.count() or 1
    share = held + host_memory.available() // cards
    # Engines measure by differences. The host's figure wavers, and misses tensors that are not yet written.
    share = _host_shares[index, cards] = min(share, _host_shares.get((index, cards), share))
    return max(min(total, share) - held, 0), total


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    usage = usages[require_device(device)]
    if not isinstance(fraction, float):
        raise TypeError(f"Invalid type for fraction argument, must be `float`, not {type(fraction).__name__}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    usage.fraction = fraction


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return usages[require_device(device)].fraction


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
