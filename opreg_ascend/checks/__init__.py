"""What `opreg doctor` checks on an Ascend machine. A plugin brings `CHECKS` through its `opreg_checks` hook.

They run once, however many plugins bring them, and their code is imported only then.
"""

from opreg_core import Check

CHECKS = (
    Check("Ascend", f"{__name__}.runtime:check_presence"),
    Check("CANN", f"{__name__}.cann:check_cann"),
    Check("Driver and devices", f"{__name__}.devices:check_devices"),
    Check("Versions", f"{__name__}.versions:check_versions"),
    Check("torch_npu", f"{__name__}.runtime:check_loading"),
)
