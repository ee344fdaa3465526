"""What each rank runs, on the CPU and on its simulated device: `npu_ranks.py RANK RANKS STORE MODULE...`."""

import sys
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist

import opreg  # noqa: F401

if __name__ == "__main__":
    rank, ranks, store, *modules = sys.argv[1:]
    torch.npu.set_device(int(rank))
    dist.init_process_group(
        "cpu:gloo,npu:hccl", f"file://{store}", timedelta(seconds=120), world_size=int(ranks), rank=int(rank)
    )
    for module in modules:
        for check in import_module(module).CHECKS:
            for device in (torch.device("cpu"), torch.device("npu", int(rank))):
                check(device)
                print("passed", check.__name__, device.type, flush=True)
    dist.destroy_process_group()
