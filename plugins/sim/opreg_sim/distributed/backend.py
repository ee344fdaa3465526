"""What `init_process_group("hccl")` and `new_group` create."""

from __future__ import annotations

import atexit
import time
from datetime import timedelta
from functools import cache
from typing import Any

import torch

from opreg_sim.distributed import _torch
from opreg_sim.method_tables import keep_for_ever
from opreg_sim.rules.verdicts import forbid

_TIMEOUT = timedelta(minutes=30)


class ProcessGroupHCCL(_torch.Gloo):  # type: ignore[misc]
    """gloo, which reads its own settings. `host_group` is a group over it that takes host tensors."""

    supports_splitting = False

    class Options(_torch.Options):  # type: ignore[misc]
        """They tune the vendor's library, which is not here."""

        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__("hccl", _TIMEOUT)
            self.is_high_priority_stream = is_high_priority_stream
            self.hccl_config: dict[str, Any] = {}
            self.group_id = ""

    def __init__(
        self, store: Any, rank: int, size: int, timeout: timedelta = _TIMEOUT, name: str = ""
    ) -> None:
        super().__init__(store, rank, size, timeout)
        self.host_group = _torch.host_group_over(self, store)
        self._comm_name = name
        # Freeing gloo joins its threads, which may be waiting for the GIL that the freeing thread holds.
        keep_for_ever(self)
        _pause_at_exit()

    def name(self) -> str:
        return "hccl"

    def get_hccl_comm_name(self, rankid: int, init_comm: bool = True) -> str:
        return self._comm_name


def host_group_of(group: Any) -> Any:
    backend = _torch.npu_backend(group)
    if not isinstance(backend, ProcessGroupHCCL):
        forbid(
            "torch.distributed",
            f"The backend {backend.name()!r} takes no npu tensors.",
            cure="Use the backend 'hccl'.",
        )
    return backend.host_group


def register() -> None:
    torch.distributed.Backend.register_backend("hccl", _create, extended_api=True, devices=["npu"])
    vars(torch.distributed)["is_hccl_available"] = lambda: True
    _torch.make_default_where(has_hccl)
    _torch.build_meshes_unsplit_where(has_hccl)


def has_hccl(group: Any) -> bool:
    return _torch.has_npu_backend(group) and isinstance(_torch.npu_backend(group), ProcessGroupHCCL)


def _create(group: Any, options: Any) -> ProcessGroupHCCL:
    name = getattr(options, "hccl_config", {}).get("group_name", f"group_name_{group.group_id}")
    return ProcessGroupHCCL(group.store, group.group_rank, group.group_size, group.timeout, name)


@cache
def _pause_at_exit() -> None:
    """gloo's threads need the GIL to free the last call's tensors, and abort if Python has ended by then."""
    atexit.register(time.sleep, 0.1)
