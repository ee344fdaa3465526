"""Single names of several of the vendor's modules."""

from __future__ import annotations

from typing import NoReturn

from opreg_ascend.chips import soc_version
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.state import current_chip


def get_soc_version() -> int:
    if (code := soc_version(current_chip())) is None:
        raise NotSimulatedError(f"{not_simulated(f'The SoC version of {current_chip()}')}.")
    return code


def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int) -> NoReturn:
    raise NotSimulatedError(f"{not_simulated('acl.rt.memcpy')}. Use Tensor.copy_.")


class NPUPluggableAllocator:
    def __init__(self, path_to_so_file: str, alloc_fn_name: str, free_fn_name: str) -> None:
        raise NotSimulatedError(f"{not_simulated('A pluggable allocator')}.")


def _register_atb_extensions() -> None:
    """The plugins have registered their ops already."""
