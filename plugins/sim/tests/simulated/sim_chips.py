"""Simulates another chip for a while, in the process that the checks share."""

from contextlib import contextmanager

import opreg_sim
from opreg_sim import state
from opreg_sim.rules import options


@contextmanager
def simulating(chip=None, *, limits=True, **vendor_options):
    before, chosen = state.settings(), dict(options.chosen)
    opreg_sim.enable(chip, limits=limits)
    options.chosen.update(vendor_options)
    try:
        yield
    finally:
        opreg_sim.enable(before.chip, limits=before.limits)
        options.chosen.clear()
        options.chosen.update(chosen)
