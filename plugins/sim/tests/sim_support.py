"""Starts programs under the simulator, which cannot be switched off again in the process that it is in."""

import sys

import pytest
import torch

from support.processes import run

needs_device = pytest.mark.skipif(
    torch.__version__ < (2, 13),
    reason=f"the simulator needs torch 2.13 or newer; this is {torch.__version__}",
)


def simulate(*arguments, **options):
    return run([sys.executable, "-m", "opreg_core.cli", "simulate", *arguments], **options)
