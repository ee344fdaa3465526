"""`torch.npu`'s seeding. The device has a generator of its own, which gives the CPU's kind of numbers."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Generator, Tensor

from opreg_sim.device.randomness import generator
from opreg_sim.standins.runtime import DeviceLike, require_device

__all__ = [
    "_get_generator",
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]

default_generators = (generator,)


def _get_generator(device: DeviceLike) -> Generator:
    require_device(device)
    return generator


def manual_seed(seed: int) -> None:
    generator.manual_seed(int(seed))


def seed() -> None:
    generator.seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return generator.initial_seed()


def get_rng_state(device: DeviceLike = "npu") -> Tensor:
    require_device(device)
    return generator.get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "npu") -> None:
    require_device(device)
    generator.set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
