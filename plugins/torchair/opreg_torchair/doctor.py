"""The checks that this plugin adds to `opreg doctor`. Their code is imported only when they run."""

from opreg_core import Check

CHECKS = (Check("TorchAir", "opreg_torchair.doctor_checks:check_torchair"),)
