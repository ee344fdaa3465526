"""The `opreg` command. It starts without torch, and imports each subcommand only to run it."""

from opreg_core.cli.group import main

__all__ = ["main"]
