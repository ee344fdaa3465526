"""The checks that this plugin adds to `opreg doctor`. Their code is imported only when they run."""

from opreg_core import Check

CHECKS = (Check("CATLASS", "opreg_catlass.doctor_checks:check_catlass"),)
