"""`torch_npu.profiler.dynamic_profile`. No file is watched, so it never starts to record."""

__all__ = ["init", "step"]


def init(path: str) -> None:
    """Accepted and ignored."""


def step() -> None:
    """Accepted and ignored."""
