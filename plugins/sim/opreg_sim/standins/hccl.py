"""`torch_npu._C._distributed_c10d`."""

from opreg_sim.distributed.backend import ProcessGroupHCCL

__all__ = ["ProcessGroupHCCL"]
