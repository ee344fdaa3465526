"""The calls for which the chip has no kernel, so that the vendor's library runs them on the CPU."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import torch

from opreg_sim.rules import scope
from opreg_sim.rules.table import FALLBACK, family_of, rows_for, series_of
from opreg_sim.rules.verdicts import refuse, remark
from opreg_sim.state import current_chip

if TYPE_CHECKING:
    from opreg_sim.device.execution import Call

WITH_CORRECTION = ("std", "std_mean", "var")
_SWITCH = "TORCH_NPU_FALLBACK_CPU_DISABLE"


def falls_back(call: Call) -> bool:
    name, series = call.plan.name, series_of(current_chip())
    family = family_of(name)
    if scope.running.whole_op is not None or not name.startswith("aten::"):
        return False
    if family in WITH_CORRECTION:
        return bool((call.kwargs.get("correction") or 0) % 1)
    if family == "scatter_reduce" and series != "950":
        is_plain_sum = call.args[4] == "sum" and call.kwargs.get("include_self", True)
        return not (is_plain_sum and call.args[0].dtype == torch.float32)
    return any(row.rule == FALLBACK for row in rows_for(name, series))


def announce(op_name: str) -> None:
    if os.environ.get(_SWITCH, "").strip() == "1":
        refuse(
            op_name,
            "The npu has no kernel for it, and falling back to the CPU is switched off.",
            quote=f"CPU fallback is disabled by {_SWITCH}=1",
            cure=f"Move its arguments to the CPU yourself, or unset {_SWITCH}.",
        )
    else:
        remark(
            op_name,
            "The npu has no kernel for it, so its arguments travel to the host and back.",
            quote="will fall back to run on the CPU",
            cure="Keep it out of code that must be fast.",
            falls_back=True,
        )
