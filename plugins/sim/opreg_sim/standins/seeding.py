"""`torch.npu`'s seeding. Each device has a generator of its own, which gives the CPU's kind of numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Generator, Tensor

from opreg_sim.device import indices
from opreg_sim.device.randomness import generators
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


class _Visible(Sequence[Generator]):
    """Follows the number of devices, which a program may still change."""

    def __len__(self) -> int:
        return indices.count()

    def __getitem__(self, index: Any) -> Any:
        return generators[: len(self)][index]


default_generators = _Visible()


def _get_generator(device: DeviceLike) -> Generator:
    return generators[require_device(device)]


def manual_seed(seed: int) -> None:
    _get_generator(None).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    _get_generator(None).seed()


def seed_all() -> None:
    manual_seed_all(generators[0].seed())


def initial_seed() -> int:
    return _get_generator(None).initial_seed()


def get_rng_state(device: DeviceLike = "npu") -> Tensor:
    return _get_generator(device).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "npu") -> None:
    _get_generator(device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [generator.get_state() for generator in default_generators]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
