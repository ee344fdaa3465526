"""The hooks that opreg calls. This module imports no torch, and simulates nothing: `enable()` does."""

from __future__ import annotations

from opreg_core import Command, hookimpl


@hookimpl
def opreg_commands() -> list[Command]:
    summary = "Run a program with a simulated npu device."
    return [Command("simulate", "opreg_sim.command:simulate", help=summary)]
