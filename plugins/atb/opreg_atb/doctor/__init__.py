"""The checks that this plugin adds to `opreg doctor`. Their code is imported only when they run."""

from opreg_core import Check

CHECKS = (
    Check("Ascend", f"{__name__}.runtime:check_presence"),
    Check("CANN", f"{__name__}.toolkits:check_cann"),
    Check("NNAL", f"{__name__}.toolkits:check_nnal"),
    Check("Driver and devices", f"{__name__}.devices:check_devices"),
    Check("Versions", f"{__name__}.versions:check_versions"),
    Check("torch_npu", f"{__name__}.runtime:check_loading"),
)
